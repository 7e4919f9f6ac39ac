// Two processes wake each other through pipes, under Linux. One is on CPU 0.
//
//     wake-client OTHER_CPU WAKE_UPS
#include "test/bench/require.hpp"
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

namespace {

void move_to(long cpu) {
    cpu_set_t only{};
    CPU_SET(cpu, &only);
    require(sched_setaffinity(0, sizeof only, &only) == 0, "move to a CPU");
}

/// Counts up with the other process, which says every second number.
void take_turns(int from, int to, long first, long end) {
    for (long number = first; number < end; number += 2) {
        long heard = -1;
        require(number == 0 || read(from, &heard, sizeof heard) == sizeof heard, "read");
        require(heard == number - 1, "a number is out of turn");
        require(write(to, &number, sizeof number) == sizeof number, "write");
    }
}

}  // namespace

int main(int count, char** arguments) {
    require(count == 3, "give a CPU and a number of wake-ups");
    long cpu = std::strtol(arguments[1], nullptr, 10), end = std::strtol(arguments[2], nullptr, 10);
    int there[2], back[2];
    require(pipe(there) == 0 && pipe(back) == 0, "make pipes");
    move_to(0);
    pid_t other = fork();
    require(other >= 0, "fork");
    if (other == 0) {
        move_to(cpu);
        take_turns(there[0], back[1], 1, end);
        return 0;
    }
    take_turns(back[0], there[1], 0, end);
    int status = 0;
    require(wait(&status) == other && status == 0, "the other process");
}
