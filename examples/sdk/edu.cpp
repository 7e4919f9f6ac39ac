// A driver for QEMU's `edu` device (its docs/specs/edu.txt): registers, an interrupt and DMA.
#include "lib/service.hpp"

using namespace cairn;

namespace {

enum class Offset : u8 {
    factorial = 0x08,
    status = 0x20,
    causes = 0x24,
    acknowledge = 0x64,
    dma_source = 0x80,
    dma_target = 0x88,
    dma_length = 0x90,
    dma_command = 0x98,
};

constexpr u32 interrupts_after_factorial = 0x80;
constexpr u64 dma_starts = 1, dma_to_memory = 2, dma_interrupts = 4;
constexpr u64 device_buffer = 0x4'0000;

template <typename T>
volatile T& at(Offset offset) {
    return *reinterpret_cast<volatile T*>(start_info<DriverStart>().bars[0].address + u8(offset));
}

/// Sleeps until an interrupt or a signal from root, whose ping it answers.
void sleep() {
    if (control<DriverControl>().service.shuts_down)
        finish(Ending::powered_off);
    await_event();
}

void await_interrupt() {
    while (!at<u32>(Offset::causes))
        sleep();
    at<u32>(Offset::acknowledge) = at<u32>(Offset::causes);
}

void transfer(u64 source, u64 target, u64 direction) {
    std::atomic_thread_fence(std::memory_order_release);
    at<u64>(Offset::dma_source) = source;
    at<u64>(Offset::dma_target) = target;
    at<u64>(Offset::dma_length) = sizeof(u32);
    at<u64>(Offset::dma_command) = dma_starts | dma_interrupts | direction;
    await_interrupt();
    std::atomic_thread_fence(std::memory_order_acquire);
}

}  // namespace

void cairn::component_main(Message*) {
    log_to_console();
    const auto& start = start_info<DriverStart>();
    if (!start.vectors) {
        log("the device has no interrupt");
        finish(Ending::refused);
    }

    at<u32>(Offset::status) = interrupts_after_factorial;
    at<u32>(Offset::factorial) = 10;
    await_interrupt();

    auto* words = reinterpret_cast<u32*>(start.dma.cpu.address);
    words[0] = at<u32>(Offset::factorial);
    words[1] = 0;
    transfer(start.dma.device_address, device_buffer, 0);
    transfer(device_buffer, start.dma.device_address + sizeof(u32), dma_to_memory);
    log("10! is {}, and DMA brought back {}", words[0], words[1]);
    for (;;)
        sleep();
}
