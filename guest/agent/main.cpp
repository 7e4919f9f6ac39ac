// The only program in a driver VM. It loads Linux's driver for the assigned function, and then
// serves what that makes of it as a native driver would.
#include "guest/agent/backend.hpp"
#include "guest/agent/disk_driver.hpp"
#include "guest/agent/nic_driver.hpp"
#include <cstdlib>
#include <fcntl.h>
#include <memory>
#include <sys/klog.h>
#include <sys/mount.h>
#include <sys/syscall.h>

namespace cairn::agent {
namespace {

void print(std::string_view line) {
    std::string text = std::string(line) + '\n';
    [[maybe_unused]] ssize_t written = write(STDOUT_FILENO, text.data(), text.size());
}

/// Each line of the list has a module's file and its parameters. A module that does not load may be
/// one that the device can do without, so what counts is whether the device is bound afterwards.
void load_modules() {
    // Linux only warns of a mistyped parameter and of a probe that fails. See syslog(2).
    constexpr int set_console_level = 8, with_warnings = 5;
    klogctl(set_console_level, nullptr, with_warnings);

    std::string list = read_text("/etc/modules");
    char* rest = list.data();
    while (char* parameters = strsep(&rest, "\n")) {
        const char* path = strsep(&parameters, " ");
        File module(open(path, O_RDONLY));
        if (syscall(SYS_finit_module, int(module), parameters ? parameters : "", 0) != 0)
            log("cannot load {}: {}", path, strerror(errno));
        unlink(path);  // The file is in RAM.
    }
}

Outcome<> expect_driver(const backend::Start& start) {
    std::string function = function_in(backend::driven_slot);
    if (!resolved(function + "/driver").empty())
        return {};
    log("no module has bound the device {:04x}:{:04x}; list its driver in modules",
        read_number(function + "/vendor"), read_number(function + "/device"));

    // In a later life the list is known to be right, and the next reset may help.
    return start.service.life == 1 ? Ending::refused : Ending::failed;
}

/// Like `run_driver`, but a Driver also has `events()` of Linux's to wake for.
template <typename Driver, typename... Arguments>
Ending run(Backend& backend, Arguments&&... arguments) {
    auto driver =
        std::make_unique<Driver>(backend, backend.control(), std::forward<Arguments>(arguments)...);
    TRY(driver->start());
    for (;;) {
        auto deadline = driver->serve();
        if (!deadline && deadline.error() != Ending::powered_off)
            backend.finish(deadline.error());  // At once: what is stuck cannot be tidied up.
        backend.sleep(TRY(deadline), driver->events());
    }
}

template <typename Channel>
Outcome<Channel*> map_channel(const Backend& backend) {
    return reinterpret_cast<Channel*>(TRY(backend.map(backend::channel_address, sizeof(Channel))));
}

Ending serve_nic(Backend& backend) {
    return run<NicDriver>(backend, *TRY(map_channel<net::Channel>(backend)));
}

Ending serve_disks(Backend& backend) {
    constexpr u64 network_class = 0x02;
    if (read_number(function_in(backend::driven_slot) + "/class") >> 16 == network_class) {
        log("the device is a NIC; write serves = \"net\"");
        return Ending::refused;
    }

    // Linux passes on the words of its command line that it does not know as the environment.
    if (const char* seconds = getenv("scan_delay"))
        Waiter(backend, clock_hz).pause(strtoull(seconds, nullptr, 10) * Waiter::second);

    DmaRegion windows = backend.start().windows;
    windows.cpu.address =
        reinterpret_cast<u64>(TRY(backend.map(windows.cpu.address, windows.cpu.size)));
    return run<DiskDriver>(backend, *TRY(map_channel<block::Channel>(backend)),
                           backend.start().service, windows, find_disks("/sys/block", "/dev"));
}

Ending drive(Backend& backend) {
    load_modules();
    TRY(backend.attach());
    TRY(expect_driver(backend.start()));
    Ending ending = backend.start().windows.cpu.size ? serve_disks(backend) : serve_nic(backend);
    if (ending == Ending::powered_off) {
        // Linux's driver then empties the device's caches and stops it.
        std::string function = function_in(backend::driven_slot);
        TRY(write_text(function + "/driver/unbind", function.substr(function.rfind('/') + 1)));
    }
    return ending;
}

Outcome<> set_up(Backend& backend) {
    TRY(checked(mount("sysfs", "/sys", "sysfs", 0, nullptr), "mount /sys"));
    TRY(checked(mount("devtmpfs", "/dev", "devtmpfs", 0, nullptr), "mount /dev"));
    return backend.locate();
}

}  // namespace
}  // namespace cairn::agent

int main() {
    using namespace cairn::agent;
    cairn::log_sink = print;
    if (getpid() != 1) {
        cairn::log("this program is the /init of a driver VM");
        return EXIT_FAILURE;
    }
    if (Backend backend; set_up(backend))
        backend.finish(drive(backend));
    return EXIT_FAILURE;  // Linux panics, and root sees a crash.
}
