"""Strings that the daemon and the worker must spell alike."""

HANDSHAKE = b"@@rooflens-worker 1"
BUILD_MODULE = "built_for_tracing"  # the function in a traced expression that makes an nn module ready
TRACED_CALL = "rooflens: traced call"  # the profiler's range around each call that counts
PROFILING = "reading the device's timestamps"  # the stage of a bench job that ends with a ProfiledPass
CAPTURE_RANGE = "rooflens-capture"  # the NVTX range that nsys records
# What Rooflens adds to a torch.profiler trace that it records: a key in the header, and two kinds of range.
RECORDING_KEY, RECORDING_FORMAT = "rooflens", 1
LINE_RANGE, MODEL_RANGE = "rooflens line: ", "rooflens model: "
TRY_CAPTURE = "To benchmark the function that calls it, use `rooflens capture FILE::FUNCTION -- COMMAND`."
REPORT_MARK = "@@rooflens-report"
REPORT, EXPORTED = "report", "exported"  # the folders that a profiler's job sends back
JOB_MARK = "ROOFLENS_JOB"  # the variable that tells a profiled or captured command that a job started it
WAITING_FOR_DEVICE = "waiting for another job on"  # how the stage begins that names the holder of a device's lock
PROBLEM_CLASS, SOLUTION_CLASS = "Model", "ModelNew"  # KernelBench's names
NAME_THE_PROBLEM = (
    "Name the KernelBench problem, the file with Model and get_inputs(), with --problem FILE, or pick it in the editor."
)
WIDE_TOLERANCE = "Warning: the tolerance is so wide that all zeros would pass"  # the note that the editor underlines
# The parameters of `rooflens.benchmark`. Reading them from it would import the package's root, which imports the API.
DECORATOR_OPTIONS = ["name", "args", "ref", "bytes_per_call", "flops_per_call", "peak_tflops", "warmup", "iters"]
DECORATOR_OPTIONS += ["sweep", "rtol", "atol", "cache", "assume"]
SUBMISSION_FUNCTION, TASK_FILE = "custom_kernel", "task.yml"  # GPU MODE's names
SUITE, TESTS, BENCHMARKS = "suite", "tests", "benchmarks"  # the parameter that tells a task's points apart; its values
NO_MEMORY_TO_CHECK = "Memory ran out while the result was being checked. The time stands. Check it at a smaller size."
BREAKS_ON = "breaks on "  # how the summary of a hazard begins, if an input shows it
CANNOT_TELL = "these inputs cannot tell the kernel from one that ignores them"
NO_LAUNCH = "It ran with fake CUDA, and launched no Triton kernel."
RAN_ON_HOST = (  # the note for which a lens says "on the CPU"
    'It ran on the CPU, with its "cuda" tensors in host memory. '
    "Any time is the CPU's, and may include a few µs for each torch call that had to be watched."
)
