"""Works out which files a job needs on another machine, and packs them by their hashes."""
