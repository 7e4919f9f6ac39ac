// Moves frames between a net::Channel and a packet socket, many to a system call. On the socket
// each has virtio-net's header for its offloads; see packet(7).
#pragma once

#include "lib/nic.hpp"
#include "lib/virtio_offloads.hpp"
#include <linux/if_packet.h>
#include <sys/socket.h>

namespace cairn::agent {

inline constexpr u32 batch_size = 32;

/// A packet socket's header has no count of buffers.
inline constexpr size_t header_size = offsetof(virtio::NetHeader, buffer_count);

/// Frames arrive in buffers of its own, since it takes a frame's size to know the next one's slot.
class Inbox {
public:
    Inbox(net::Channel& channel, u64);

    /// Passes on what waits for room in the channel, and then one more batch from the socket.
    void receive(int socket, bool is_readable);

    /// Whether frames wait for room. Netsvc's signal tells when there is some.
    bool is_blocked() const { return next_ != count_; }

    /// Whether Linux has merged segments within a tunnel, which a Descriptor cannot express.
    bool has_lost_tunnelled() const { return has_lost_tunnelled_; }

    [[nodiscard]] bool publish() { return sender_.publish(); }
    [[nodiscard]] bool may_sleep() { return !is_blocked() || sender_.may_sleep(room_needed()); }

private:
    struct Buffer {
        iovec parts[2];
        alignas(cmsghdr) u8 control[CMSG_SPACE(sizeof(tpacket_auxdata))];
        virtio::NetHeader header;
        u8 bytes[net::max_frame_size - net::vlan_tag_size];
    };

    u32 room_needed() const { return messages_[next_].msg_len + net::vlan_tag_size; }
    void pass_on();
    bool push(const mmsghdr& message, const Buffer& buffer);

    net::Sender sender_;
    net::Statistics& counts_;
    u32 next_ = 0, count_ = 0;
    bool has_lost_tunnelled_ = false;
    mmsghdr messages_[batch_size];
    Buffer buffers_[batch_size];
};

/// Linux copies a frame straight from its slots, which are free from then on.
class Outbox {
public:
    explicit Outbox(net::Statistics& counts) : counts_(counts) {}

    /// Gives the socket up to a batch, starting with what it had no room for.
    void send(int socket, nic::Outbound& frames);

    /// Whether frames wait for room in the socket.
    bool is_blocked() const { return next_ != count_; }

    /// Whether the socket took a whole batch, so that more frames may be waiting.
    bool has_more() const { return next_ == batch_size; }

private:
    struct Entry {
        iovec parts[2];
        virtio::NetHeader header;
    };

    net::Statistics& counts_;
    u32 next_ = 0, count_ = 0;
    mmsghdr messages_[batch_size];
    Entry entries_[batch_size];
};

}  // namespace cairn::agent
