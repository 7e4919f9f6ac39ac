// A private copy of a chain of descriptors.
#pragma once

#include "vmm/memory/buffer_list.hpp"

namespace cairn::vmm::virtio {

inline constexpr unsigned max_queue_size = 128;

/// First come the bytes that the device may read, then those that it may write.
struct Chain : BufferList<max_queue_size> {
    /// The chain must not be empty.
    Buffer last() const { return buffers[count - 1]; }

    u16 head;
    u16 count;
    bool is_in_ram;
    u32 readable, writable;  ///< In bytes.
};

}  // namespace cairn::vmm::virtio
