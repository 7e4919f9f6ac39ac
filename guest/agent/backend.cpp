#include "guest/agent/backend.hpp"

#include <cairn/x86.hpp>
#include <ctime>
#include <fcntl.h>
#include <sys/io.h>
#include <sys/mman.h>
#include <termios.h>

namespace cairn::agent {

std::string function_in(unsigned slot) {
    return std::string(Text<40>("/sys/bus/pci/devices/0000:00:{:02x}.0", slot).view());
}

Outcome<> Backend::locate() {
    std::string function = function_in(backend::slot);
    if (read_number(function + "/vendor") != backend::vendor_id ||
        read_number(function + "/device") != backend::device_id) {
        log("this is no driver VM; boot this image from a driver's line");
        return Ending::refused;
    }
    ports_ = u16(read_number(function + "/resource"));
    u32 size = u32(backend::Register::finish) + sizeof(u32);
    TRY(checked(ioperm(ports_, size, true), "reach the backend's ports"));
    return {};
}

Outcome<> Backend::attach() {
    TRY(write_text("/sys/bus/pci/drivers/uio_pci_generic/new_id",
                   Text<16>("{:x} {:x}", backend::vendor_id, backend::device_id)));
    interrupt_ = TRY(open_file("/dev/uio0", O_RDONLY));
    memory_ = TRY(open_file("/dev/mem", O_RDWR));
    start_ = reinterpret_cast<backend::Start*>(TRY(map(backend::start_address, page_size, false)));
    control_ = reinterpret_cast<DriverControl*>(TRY(map(backend::control_address, page_size)));

    // An interrupt from before the file was opened is masked, and the file will not tell of it.
    write(backend::Register::acknowledge, 0);
    return {};
}

Outcome<u8*> Backend::map(u64 address, u64 size, bool is_writable) const {
    int rights = is_writable ? PROT_READ | PROT_WRITE : PROT_READ;
    void* memory = mmap(nullptr, size, rights, MAP_SHARED, memory_, off_t(address));
    return static_cast<u8*>(TRY(checked(memory, "map the backend's memory")));
}

u64 Backend::now() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * clock_hz + time.tv_nsec;
}

void Backend::sleep(u64 deadline, std::span<pollfd> events) {
    control_->service.pong.store(control_->service.ping, std::memory_order_relaxed);

    polled_.assign(events.begin(), events.end());
    polled_.push_back({.fd = interrupt_, .events = POLLIN});
    u64 left = deadline == never ? 0 : deadline - std::min(deadline, now());
    timespec timeout{time_t(left / clock_hz), long(left % clock_hz)};
    ppoll(polled_.data(), polled_.size(), deadline == never ? nullptr : &timeout, nullptr);
    std::copy_n(polled_.begin(), events.size(), events.begin());

    if (u32 count; polled_.back().revents && read(interrupt_, &count, sizeof(count)) > 0)
        write(backend::Register::acknowledge, 0);
}

void Backend::finish(Ending ending) {
    tcdrain(STDOUT_FILENO);
    write(backend::Register::finish, u32(ending));
}

void Backend::write(backend::Register offset, u32 value) const {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    port_write<u32>(u16(ports_ + u16(offset)), value);
    std::atomic_signal_fence(std::memory_order_seq_cst);
}

}  // namespace cairn::agent
