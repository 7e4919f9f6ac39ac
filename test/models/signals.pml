// A semaphore for each CPU, as components use it. semaphore.pml has its inside.

bool signalled[CPUS];

// Semaphore::up, whose lock is a barrier.
inline up(cpu) {
    d_step { is_drained -> signalled[cpu] = true }
}

// Semaphore::down with DownFlags::drain. Other rings share the semaphore, so it may return for no
// reason. That is chosen before the wait, where it cannot hide a lost wake-up.
inline down() {
    if
    :: true -> d_step { is_drained && signalled[me] -> signalled[me] = false }
    :: true -> fence()
    fi
}
