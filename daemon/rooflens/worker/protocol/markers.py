"""Strings that the daemon and the worker must spell alike."""

HANDSHAKE = b"@@rooflens-worker 1"
BUILD_MODULE = "built_for_tracing"  # the function in a traced expression that makes an nn module ready
TRACED_CALL = "rooflens: traced call"  # the profiler's range around each call that counts
CAPTURE_RANGE = "rooflens-capture"  # the NVTX range that nsys records
REPORT_MARK = "@@rooflens-report"
REPORT, EXPORTED = "report", "exported"  # the folders that a profiler's job sends back
STRAY_MARK = "ROOFLENS_JOB"  # the variable by which a job's detached processes are found
