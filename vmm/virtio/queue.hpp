// The device's end of a split virtqueue (Virtio 1.2, section 2.7).
#pragma once

#include "lib/power_of_two.hpp"
#include "vmm/virtio/chain.hpp"
#include <cairn/virtio.hpp>
#include <string_view>

namespace cairn::vmm::virtio {

using namespace cairn::virtio;

/// How a driver has broken a queue.
enum class Breach : u8 { none, size, place, index, head, link, loop, table, order, length };

std::string_view describe(Breach breach);

/// The driver may change the rings at any time, so each word of them is read once.
class Queue {
public:
    struct Layout {
        u16 size = max_queue_size;
        GuestPhysical descriptors{}, available{}, used{};
    };

    /// Leaves the queue disabled unless the layout is sound.
    Breach enable(const GuestMemory& memory, const Layout& layout, u64 features);
    bool is_enabled() const { return layout_.size != 0; }
    u16 size() const { return layout_.size; }

    /// Whether take() is due. If not, the driver has been asked to notify of the next chain.
    bool has_chain(GuestMemory& memory) { return next_ != available_ || look(memory); }

    /// Copies the next chain. After a breach the queue must not be used again. At most
    /// `max_queue_size` chains are ever taken and not yet published.
    Breach take(const GuestMemory& memory, Chain& chain);

    /// Hands a chain back, with its first `written` writable bytes filled.
    void put(GuestMemory& memory, u16 head, u32 written);

    /// For a device that puts chains in the order that it takes them. Leaves in the queue those
    /// that it has not put, and the last `put_count` that it has put and not published.
    void rewind(u16 put_count = 0) { next_ = used_ -= put_count; }

    /// Tells the driver not to notify until has_chain() next finds nothing. An event index does so
    /// by itself, once the driver has passed it.
    void mute(GuestMemory& memory) {
        if (!has_event_index_ && !is_muted_ && is_enabled())
            set_muted(memory, true);
    }

    /// While this holds, has_chain() asks for no notification.
    void set_polled(bool polled) { is_polled_ = polled; }

    /// Shows the driver what was put. Returns whether it wants an interrupt.
    [[nodiscard]] bool publish(GuestMemory& memory) { return used_ != published_ && show(memory); }

private:
    bool look(GuestMemory& memory);
    void set_muted(GuestMemory& memory, bool muted);
    bool show(GuestMemory& memory);
    Breach follow(const GuestMemory& memory, Chain& chain) const;

    Layout layout_{.size = 0};
    bool has_indirect_ = false, has_event_index_ = false;
    u16 next_ = 0, available_ = 0;
    u16 announced_ = 0;  ///< What `avail_event` holds, if `has_announced_`.
    bool has_announced_ = false, is_muted_ = false, is_polled_ = false;
    u16 used_ = 0, published_ = 0;
};

}  // namespace cairn::vmm::virtio
