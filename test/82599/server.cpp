// Usage: 82599-model LISTENER WIRE
// Serves the model to one vfio-user client (QEMU's docs/interop/vfio-user.rst). Both arguments are
// descriptors of sockets. A violation ends it with status 1. SIGRTMIN pulls the cable or puts it
// back, and the next signal does so with the module. Unlike others, these are never merged.

#include "guest/agent/file.hpp"
#include "test/82599/configuration.hpp"
#include "test/82599/dma_space.hpp"
#include "test/82599/wire.hpp"
#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <linux/vfio.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

namespace cairn::x520 {
namespace {

enum class Command : u16 {
    version = 1,
    dma_map = 2,
    dma_unmap = 3,
    device_info = 4,
    region_info = 5,
    irq_info = 7,
    set_irqs = 8,
    region_read = 9,
    region_write = 10,
    reset = 13,
};

struct Header {
    static constexpr u32 reply = 1, wants_no_reply = 0x10, failed = 0x20;

    u16 id;
    Command command;
    u32 size, flags, error;
};

// clang-format off
struct DmaMap { u32 size_of_this, flags; u64 offset, address, size; };
struct DmaUnmap { u32 size_of_this, flags; u64 address, size; };
struct DeviceInfo { u32 size_of_this, flags, regions, irqs; };
struct SetIrqs { u32 size_of_this, flags, index, start, count; };
struct RegionAccess { u64 offset; u32 region, count; };
// clang-format on

constexpr size_t most_descriptors = 16, longest_message = 64 * KiB;

template <typename T>
T checked(T result, const char* action) {
    if (result < 0)
        throw std::system_error(errno, std::generic_category(), action);
    return result;
}

using cairn::agent::File;

struct Message {
    Header header;
    std::vector<u8> body;
    std::vector<File> files;

    template <typename T>
    T arguments() const {
        if (body.size() < sizeof(T))
            throw std::runtime_error("the emulator sent a message that is too short");
        return *read_at<T>(body, 0);
    }
};

template <typename T>
std::vector<u8> bytes_of(const T& value) {
    auto* first = reinterpret_cast<const u8*>(&value);
    return {first, first + sizeof(T)};
}

std::optional<Message> receive_message(int socket) {
    Message message;
    alignas(cmsghdr) char control[CMSG_SPACE(most_descriptors * sizeof(int))];
    iovec part = {&message.header, sizeof(Header)};
    msghdr envelope = {.msg_iov = &part,
                       .msg_iovlen = 1,
                       .msg_control = control,
                       .msg_controllen = sizeof(control)};
    if (recvmsg(socket, &envelope, MSG_WAITALL) != sizeof(Header))
        return std::nullopt;
    if (cmsghdr* rights = CMSG_FIRSTHDR(&envelope)) {
        Bytes numbers(CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
        while (auto number = read_at<int>(numbers, message.files.size() * sizeof(int)))
            message.files.emplace_back(*number);
    }
    if (message.header.size < sizeof(Header) || message.header.size > longest_message)
        throw std::runtime_error("the emulator sent a message of an impossible size");
    std::vector<u8>& body = message.body;
    body.resize(message.header.size - sizeof(Header));
    if (!body.empty() && recv(socket, body.data(), body.size(), MSG_WAITALL) != std::ssize(body))
        return std::nullopt;
    return message;
}

class Server final : Host {
public:
    Server(int client, int wire, int signals) : client_(client), signals_(signals), wire_(wire) {
        power_on();
    }

    /// Until the emulator ends.
    void serve() {
        for (;;) {
            u64 wake = model_->run(), time = now();
            wire_.flush();
            // The emulated CPU is far slower than a real one, so the wire slows down for it.
            bool has_room = model_->buffered_bytes() < 128 * KiB;
            pollfd waits[] = {
                {client_, POLLIN},
                {wire_.socket(),
                 short((has_room ? POLLIN : 0) | (wire_.has_unsent() ? POLLOUT : 0))},
                {signals_, POLLIN},
            };
            u64 delay = std::min(wake - std::min(wake, time), 999 * millisecond);
            timespec timeout = {0, long(delay)};
            checked(ppoll(waits, std::size(waits), &timeout, nullptr), "ppoll");
            if (waits[0].revents && !answer())
                return;
            if (waits[1].revents & ~POLLOUT &&
                !wire_.receive([&](Bytes frame) { model_->receive(frame); }))
                return;
            if (waits[2].revents)
                heed_signal();
        }
    }

private:
    /// This is the host's time, which is never behind the emulated machine's. It runs a tenth fast,
    /// since a guest calibrates its clock on a host that may be busy, and then sleeps too little.
    u64 now() override {
        u64 time = u64(std::chrono::nanoseconds(std::chrono::steady_clock::now() - start_).count());
        return time + time / 10;
    }

    bool read_memory(u64 address, std::span<u8> into) override { return dma_.read(address, into); }
    bool write_memory(u64 address, Bytes from) override { return dma_.write(address, from); }
    void transmit(Bytes frame) override { wire_.send(frame); }

    /// QEMU gives a vector its descriptor only when it is first unmasked.
    void interrupt(unsigned vector) override {
        pending_ &= ~bit(vector);
        if (vectors_[vector] < 0)
            pending_ |= bit(vector);
        else
            checked(eventfd_write(vectors_[vector], 1), "signalling an interrupt");
    }

    void power_on() {
        model_.emplace(static_cast<Host&>(*this));
        configuration_ = {};
        follow_configuration();
    }

    void follow_configuration() {
        if (configuration_.asks_for_reset()) {
            configuration_ = {};
            pending_ = 0;
            model_->reset_function();
        }
        model_->board().is_bus_master = configuration_.is_bus_master();
        model_->board().interrupts = configuration_.interrupts();
    }

    void heed_signal() {
        signalfd_siginfo signal;
        checked(read(signals_, &signal, sizeof(signal)), "reading a signal");
        unsigned& speed = model_->board().partner_speed;
        if (int(signal.ssi_signo) == SIGRTMIN) {
            speed = speed ? 0 : Board{}.partner_speed;
        } else {
            has_module_ = !has_module_;
            model_->plug(has_module_ ? Board{}.module : std::nullopt);
        }
    }

    bool answer() {
        std::optional<Message> message = receive_message(client_);
        if (!message)
            return false;
        std::optional<std::vector<u8>> body = execute(*message);
        // While the emulated CPU still waits, so that what it counts does not depend on the host.
        model_->run();
        Header header = message->header;
        if (header.flags & Header::wants_no_reply)
            return true;
        header.flags = Header::reply | (body ? 0 : Header::failed);
        header.error = body ? 0 : EINVAL;
        header.size = u32(sizeof(Header) + (body ? body->size() : 0));
        std::vector<u8> reply = bytes_of(header);
        if (body)
            std::ranges::copy(*body, std::back_inserter(reply));
        return send(client_, reply.data(), reply.size(), MSG_NOSIGNAL) == std::ssize(reply);
    }

    std::optional<std::vector<u8>> execute(Message& message) {
        switch (message.header.command) {
        case Command::version:
            return bytes_of("\0\0\0\0"
                            R"({"capabilities": {"max_msg_fds": 16, "max_data_xfer_size": 4096}})");
        case Command::dma_map: map(message); return std::vector<u8>();
        case Command::dma_unmap: unmap(message.arguments<DmaUnmap>()); return message.body;
        case Command::device_info:
            return bytes_of(DeviceInfo{sizeof(DeviceInfo),
                                       VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET,
                                       VFIO_PCI_NUM_REGIONS, VFIO_PCI_NUM_IRQS});
        case Command::region_info: return describe(message.arguments<vfio_region_info>());
        case Command::irq_info: return describe(message.arguments<vfio_irq_info>());
        case Command::set_irqs: return set_irqs(message);
        case Command::region_read:
        case Command::region_write: return access(message);
        case Command::reset: power_on(); return std::vector<u8>();
        default: return std::nullopt;
        }
    }

    /// What comes without a file is ROM or a frame buffer, and stays out of reach.
    void map(const Message& message) {
        auto request = message.arguments<DmaMap>();
        if (message.files.empty())
            return;
        struct stat status;
        checked(fstat(message.files[0], &status), "fstat");
        std::span<u8>& memory = memories_[{status.st_dev, status.st_ino}];
        if (memory.empty()) {
            size_t size = size_t(status.st_size);
            void* start =
                mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, message.files[0], 0);
            checked(start == MAP_FAILED ? -1 : 0, "mapping the machine's memory");
            memory = {static_cast<u8*>(start), size};
        }
        if (!fits(request.offset, request.size, memory.size()))
            throw std::runtime_error("the emulator maps more than its memory");
        dma_.map(request.address, memory.subspan(request.offset, request.size),
                 request.flags & VFIO_DMA_MAP_FLAG_WRITE);
    }

    void unmap(const DmaUnmap& request) {
        if (request.flags & VFIO_DMA_UNMAP_FLAG_ALL)
            dma_.unmap_all();
        else
            dma_.unmap(request.address, request.size);
    }

    static u64 region_size(u32 region) {
        switch (region) {
        case VFIO_PCI_BAR0_REGION_INDEX: return bar_size;
        case Configuration::msix_bar: return Configuration::msix_bar_size;
        case VFIO_PCI_CONFIG_REGION_INDEX: return Configuration::size;
        default: return 0;
        }
    }

    static std::vector<u8> describe(vfio_region_info info) {
        info = {.argsz = sizeof(info), .index = info.index, .size = region_size(info.index)};
        info.flags = info.size ? VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE : 0;
        return bytes_of(info);
    }

    static std::vector<u8> describe(vfio_irq_info info) {
        info.flags = VFIO_IRQ_INFO_EVENTFD;
        info.count = info.index == VFIO_PCI_MSIX_IRQ_INDEX ? vector_count
                                                           : info.index == VFIO_PCI_MSI_IRQ_INDEX;
        return bytes_of(info);
    }

    std::optional<std::vector<u8>> set_irqs(Message& message) {
        auto request = message.arguments<SetIrqs>();
        if (!fits(request.start, request.count, vector_count))
            return std::nullopt;
        if (request.index != VFIO_PCI_MSIX_IRQ_INDEX && request.index != VFIO_PCI_MSI_IRQ_INDEX)
            return std::vector<u8>();
        if (request.count == 0)
            vectors_ = {};
        message.files.resize(request.count);
        for (u32 vector = request.start; File & file : message.files) {
            vectors_[vector] = std::move(file);
            if (pending_ & bit(vector))
                interrupt(vector);
            vector++;
        }
        return std::vector<u8>();
    }

    std::optional<std::vector<u8>> access(Message& message) {
        auto [offset, region, count] = message.arguments<RegionAccess>();
        bool writes = message.header.command == Command::region_write;
        if (!fits(offset, count, region_size(region)))
            return std::nullopt;
        std::vector<u8>& body = message.body;
        body.resize(sizeof(RegionAccess) + count);
        std::span<u8> data = std::span(body).last(count);
        if (region == VFIO_PCI_BAR0_REGION_INDEX)
            access_registers(u32(offset), data, writes);
        else if (region == VFIO_PCI_CONFIG_REGION_INDEX)
            access_configuration(u32(offset), data, writes);
        else if (!writes && fits(offset - Configuration::pending_bits, count, sizeof(pending_)))
            std::memcpy(data.data(), &bytes_of(pending_)[offset % sizeof(pending_)], count);
        body.resize(writes ? sizeof(RegionAccess) : body.size());
        return body;
    }

    void access_registers(u32 offset, std::span<u8> data, bool writes) {
        if (!configuration_.is_awake())
            throw Violation("a register is accessed while the function is not in power state D0");
        // The device splits an aligned quadword, as Linux relies on for the flow director.
        if (data.size() == 8 && offset % 8 == 0) {
            access_registers(offset, data.first(4), writes);
            return access_registers(offset + 4, data.last(4), writes);
        }
        unsigned size = unsigned(data.size());
        if (writes)
            model_->write(offset, read_at<u32>(data, 0).value_or(0), size);
        else
            std::ranges::copy(bytes_of(model_->read(offset, size)), data.begin());
    }

    void access_configuration(u32 offset, std::span<u8> data, bool writes) {
        for (u8& byte : data) {
            if (writes)
                configuration_.write(offset, byte);
            byte = configuration_.read(offset++);
        }
        follow_configuration();
    }

    int client_, signals_;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
    Wire wire_;
    DmaSpace dma_;
    std::map<std::pair<dev_t, ino_t>, std::span<u8>> memories_;
    Configuration configuration_;
    std::array<File, vector_count> vectors_;
    u64 pending_ = 0;
    bool has_module_ = true;
    std::optional<Model> model_;
};

int watch_signals() {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGRTMIN);
    sigaddset(&signals, SIGRTMIN + 1);
    checked(sigprocmask(SIG_BLOCK, &signals, nullptr), "sigprocmask");
    return checked(signalfd(-1, &signals, 0), "signalfd");
}

}  // namespace
}  // namespace cairn::x520

int main(int count, char** arguments) try {
    using namespace cairn::x520;
    if (count != 3) {
        std::fputs("usage: 82599-model LISTENER WIRE; cairn run --nic 82599 starts it\n", stderr);
        return 2;
    }
    int signals = watch_signals();
    int client = checked(accept(std::stoi(arguments[1]), nullptr, nullptr), "accept");
    Server(client, std::stoi(arguments[2]), signals).serve();
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
