#pragma once

namespace tegula {

/// The cores that this process may run on.
int core_count();

/// The core that runs this thread, or -1 if the system does not tell.
int current_core();

/// If this thread is on `core`, moves it to another that it may run on. The system is free to move it back.
void leave_core(int core);

/// Asks the system to keep AMX's tile registers for this process, and tells whether it will. From then on, a signal
/// stack must have room for them.
bool request_amx();

/// Changes in the child of each fork, which has none of its parent's threads.
int process_generation();

/// From now on a forked child that exits skips the exit handlers that it inherited. For a process that has loaded a
/// library whose handlers would wait for threads that the child lacks.
void skip_exit_handlers_after_fork();

}  // namespace tegula
