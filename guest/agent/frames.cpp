#include "guest/agent/frames.hpp"

#include <cerrno>
#include <cstring>

namespace cairn::agent {
namespace {

using net::Offloads;

struct VlanTag {
    net::Big<u16> type, control;
};

/// Whether TCP's header at `start` belongs to an untagged frame's outermost IP header.
bool is_outermost(Bytes frame, u32 start) {
    u32 ip_size = start - net::ethernet_header_size;
    if (read_at<net::EthernetHeader>(frame, 0)->type == net::ether_type::ipv6)
        return ip_size == sizeof(net::Ipv6Header);
    auto ip = read_at<net::Ipv4Header>(frame, net::ethernet_header_size);
    return ip && ip->size() == ip_size;
}

}  // namespace

Inbox::Inbox(net::Channel& channel, u64)
    : sender_(channel.to_service), counts_(channel.statistics) {
    for (u32 index = 0; index < batch_size; ++index) {
        Buffer& buffer = buffers_[index];
        buffer.parts[0] = {&buffer.header, header_size};
        buffer.parts[1] = {buffer.bytes, sizeof(buffer.bytes)};
        messages_[index].msg_hdr = {.msg_iov = buffer.parts,
                                    .msg_iovlen = std::size(buffer.parts),
                                    .msg_control = buffer.control,
                                    .msg_controllen = sizeof(buffer.control)};
    }
}

void Inbox::receive(int socket, bool is_readable) {
    pass_on();
    if (is_blocked() || !is_readable)
        return;
    int count = recvmmsg(socket, messages_, batch_size, MSG_DONTWAIT, nullptr);
    if (count < 0 && errno == EINVAL)  // The header cannot express the frame's offloads.
        ++counts_.damaged;
    next_ = 0;
    count_ = std::max(count, 0);
    pass_on();
}

void Inbox::pass_on() {
    for (; is_blocked() && sender_.has_room(room_needed()); ++next_) {
        counts_.damaged += !push(messages_[next_], buffers_[next_]);
        messages_[next_].msg_hdr.msg_controllen = sizeof(Buffer::control);
    }
}

bool Inbox::push(const mmsghdr& message, const Buffer& buffer) {
    if (message.msg_len < header_size + net::ethernet_header_size ||
        (message.msg_hdr.msg_flags & MSG_TRUNC))
        return false;
    Bytes bytes(buffer.bytes, message.msg_len - header_size);

    // That the first segment has CWR needs no flag: whoever cuts them clears it in the others.
    virtio::NetHeader header = buffer.header;
    header.segmentation &= ~virtio::NetHeader::ecn;
    net::Descriptor frame = descriptor_for(header, u32(bytes.size()));
    frame.is_verified = (header.flags & virtio::NetHeader::is_verified) != 0;
    if (has(frame.offloads, ~(Offloads::checksum | Offloads::tcp4 | Offloads::tcp6)))
        return false;
    if (has(frame.offloads, ~Offloads::checksum) && !is_outermost(bytes, frame.checksum_start)) {
        has_lost_tunnelled_ = true;
        return false;
    }

    // Linux, or the NIC, has taken the outer VLAN tag out of the frame.
    tpacket_auxdata facts{};
    if (const cmsghdr* control = CMSG_FIRSTHDR(&message.msg_hdr))
        memcpy(&facts, CMSG_DATA(control), sizeof(facts));
    u8* next = sender_.next();
    if (facts.tp_status & TP_STATUS_VLAN_VALID) {
        constexpr size_t addresses_size = offsetof(net::EthernetHeader, type);
        VlanTag tag{facts.tp_vlan_tpid, facts.tp_vlan_tci};
        next = static_cast<u8*>(mempcpy(next, bytes.data(), addresses_size));
        next = static_cast<u8*>(mempcpy(next, &tag, sizeof(tag)));
        bytes = bytes.subspan(addresses_size);
        frame.size += sizeof(tag);
        if (has(frame.offloads, Offloads::checksum))
            frame.checksum_start += sizeof(tag);
    }
    memcpy(next, bytes.data(), bytes.size());
    sender_.push(frame);
    return true;
}

void Outbox::send(int socket, nic::Outbound& frames) {
    auto add = [&](const nic::Frame& frame) {
        Entry& entry = entries_[count_];
        entry = {{{&entry.header, header_size}, {frame.bytes, frame.size}},
                 virtio::header_for(frame)};
        messages_[count_].msg_hdr = {.msg_iov = entry.parts, .msg_iovlen = std::size(entry.parts)};
        return count_++;
    };
    if (next_ == count_)
        next_ = count_ = 0;
    frames.take([&] { return count_ < batch_size; }, add);

    while (next_ != count_) {
        int sent = sendmmsg(socket, &messages_[next_], count_ - next_, MSG_DONTWAIT);
        if (sent < 0 && errno == EAGAIN)
            break;
        counts_.unsent += sent < 0;
        next_ += std::max(sent, 1);
    }
    frames.retire_in_order([&](u32 index) { return index < next_; });
}

}  // namespace cairn::agent
