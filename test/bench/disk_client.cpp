// Keeps a fixed number of requests outstanding on a disk, under Linux. The arguments name the
// disks. Each line of input is one run, and is answered with "ok":
//
//     DISK r|w KIB DEPTH COUNT
//
// A count of 0 runs until there is more input. Each page of a disk starts with its own number.
#include "test/bench/require.hpp"
#include <cairn/types.hpp>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <poll.h>
#include <span>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace {

using namespace cairn;

constexpr u32 most_depth = 120, most_pages = 32;

struct Page {
    u64 number;
    u8 rest[page_size - sizeof(u64)];
};
using Buffer = Page[most_pages];

/// Neighbouring pages are first touched far apart, so each is a segment of its own on any system.
Buffer* scattered_buffers() {
    constexpr size_t size = most_depth * sizeof(Buffer);
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED && madvise(start, size, MADV_NOHUGEPAGE) == 0, "get buffers");
    auto* buffers = static_cast<Buffer*>(start);
    for (u32 page = 0; page < most_pages; ++page) {
        for (Buffer& buffer : std::span(buffers, most_depth))
            static_cast<volatile u64&>(buffer[page].number) = 0;
    }
    return buffers;
}

bool has_input() {
    pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
    return poll(&input, 1, 0) > 0;
}

struct Run {
    int disk;
    bool writes;
    u32 pages, depth, count;
};

class Client {
public:
    Client() { require(syscall(SYS_io_setup, most_depth, &context_) == 0, "io_setup"); }

    void perform(const Run& run) {
        u64 places = lseek(run.disk, 0, SEEK_END) / (run.pages * page_size);
        u32 unsent = run.count ? run.count : ~0U, outstanding = 0;
        io_event events[most_depth];
        for (u32 slot = 0; slot < run.depth; ++slot)
            events[slot].data = slot;
        for (long free = run.depth;;) {
            iocb* batch[most_depth];
            long size = 0;
            for (; size < free && unsent != 0; ++size, --unsent)
                batch[size] = prepare(run, events[size].data, next_place(places));
            require(size == 0 || syscall(SYS_io_submit, context_, size, batch) == size, "submit");
            outstanding += size;
            if (outstanding == 0)
                return;
            free = syscall(SYS_io_getevents, context_, 1, most_depth, events, nullptr);
            require(free > 0, "wait for answers");
            outstanding -= free;
            for (const io_event& event : std::span(events, free))
                check(run, event);
            if (run.count == 0 && has_input())
                unsent = 0;
        }
    }

private:
    /// No two requests under way are neighbours, so that nobody can merge them.
    u64 next_place(u64 places) { return (place_ += 7) % places; }

    iocb* prepare(const Run& run, u64 slot, u64 place) {
        u64 first = place * run.pages;
        for (u32 page = 0; run.writes && page < run.pages; ++page)
            buffers_[slot][page].number = first + page;
        requests_[slot] = {.aio_data = slot,
                           .aio_lio_opcode = u16(run.writes ? IOCB_CMD_PWRITE : IOCB_CMD_PREAD),
                           .aio_fildes = u32(run.disk),
                           .aio_buf = reinterpret_cast<u64>(buffers_[slot]),
                           .aio_nbytes = run.pages * page_size,
                           .aio_offset = __s64(first * page_size)};
        return &requests_[slot];
    }

    void check(const Run& run, const io_event& event) const {
        const iocb& request = requests_[event.data];
        const Buffer& buffer = buffers_[event.data];
        u64 first = request.aio_offset / page_size;
        u32 last = run.pages - 1;
        require(u64(event.res) == request.aio_nbytes, "a request had an error");
        require(buffer[0].number == first && buffer[last].number == first + last, "wrong data");
    }

    aio_context_t context_ = 0;
    Buffer* buffers_ = scattered_buffers();
    iocb requests_[most_depth] = {};
    u64 place_ = 0;
};

}  // namespace

int main(int count, char** arguments) {
    int disks[8];
    u32 disk_count = 0;
    require(count - 1 <= int(std::size(disks)), "too many disks");
    for (const char* path : std::span(arguments + 1, count - 1)) {
        disks[disk_count] = open(path, O_RDWR | O_DIRECT);
        require(disks[disk_count++] >= 0, path);
    }
    Client client;
    char line[80];
    while (std::puts("ok") >= 0 && std::fgets(line, sizeof line, stdin)) {
        u32 disk = 0, kib = 0;
        char direction = 0;
        Run run{};
        // NOLINTNEXTLINE(cert-err34-c,bugprone-unchecked-string-*): the ranges are checked below.
        std::sscanf(line, "%u %c %u %u %u", &disk, &direction, &kib, &run.depth, &run.count);
        run.pages = kib * KiB / page_size;
        require(disk < disk_count && run.pages - 1 < most_pages && run.depth - 1 < most_depth,
                line);
        run.disk = disks[disk];
        run.writes = direction == 'w';
        client.perform(run);
    }
}
