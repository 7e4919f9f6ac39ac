// Fills lwIP's queue of segments in place of `tcp_write`, and with large ones where a NIC will cut
// them. lwIP then works once for up to 64 KiB.
//
// A segment is large if it has more than `mss` bytes. It then refers to one piece of memory, so it
// can be cut without a copy. lwIP neither sends nor repeats part of a segment, so `fit_window`
// follows each change of the window, and `single_out` comes before each repetition.
#pragma once

#include "services/netsvc/sockets/lwip.hpp"
#include <algorithm>
#include <cairn/bytes.hpp>
#include <new>

namespace cairn::netsvc::segments {

/// What IPv4's length has room for.
inline constexpr u32 max_size = 0xffff - IP_HLEN - TCP_HLEN;

/// A segment's parts in one block. lwIP frees `segment` last, and with it the others.
struct Block {
    tcp_seg segment;
    pbuf_custom head, body;
    tcp_hdr header;
};
static_assert(MEMP_MEM_MALLOC && MEMP_SIZE == 0 && offsetof(Block, segment) == 0);

inline u32 start_of(const tcp_seg& segment) {
    return lwip_ntohl(segment.tcphdr->seqno);
}

inline Bytes bytes_in(const pbuf& piece) {
    return {static_cast<const u8*>(piece.payload), piece.len};
}

/// Puts a new segment at `link`. Fails if memory is short.
inline bool insert(tcp_pcb& pcb, tcp_seg*& link, u32 start, Bytes data, bool pushes) {
    void* memory = mem_malloc(sizeof(Block));
    if (!memory)
        return false;
    auto buffer = [](pbuf* next, const void* bytes, size_t size, size_t total) {
        return pbuf_custom{{next, const_cast<void*>(bytes), u16(total), u16(size), u8(PBUF_ROM),
                            PBUF_FLAG_IS_CUSTOM, 1},
                           [](pbuf*) {}};
    };
    Block& block = *new (memory) Block;
    block.header = {lwip_htons(pcb.local_port), lwip_htons(pcb.remote_port), lwip_htonl(start)};
    TCPH_HDRLEN_FLAGS_SET(&block.header, TCP_HLEN / 4, pushes ? TCP_PSH : 0);
    block.body = buffer(nullptr, data.data(), data.size(), data.size());
    block.head = buffer(&block.body.pbuf, &block.header, TCP_HLEN, TCP_HLEN + data.size());
    block.segment = {
        .next = link, .p = &block.head.pbuf, .len = u16(data.size()), .tcphdr = &block.header};
    link = &block.segment;
    pcb.snd_queuelen += 2;
    return true;
}

/// Fails if memory is short.
inline bool extend(tcp_pcb& pcb, tcp_seg& segment, Bytes data, bool pushes) {
    u16 size = u16(data.size());
    pbuf* last = segment.p;
    while (last->next)
        last = last->next;
    if (std::to_address(bytes_in(*last).end()) == data.data()) {
        for (pbuf* piece = segment.p; piece; piece = piece->next)
            piece->tot_len += size;
        last->len += size;
    } else if (pbuf* piece = pbuf_alloc_reference(const_cast<u8*>(data.data()), size, PBUF_ROM)) {
        pbuf_cat(segment.p, piece);
        ++pcb.snd_queuelen;
    } else {
        return false;
    }
    segment.len += size;
    if (pushes)
        TCPH_SET_FLAG(segment.tcphdr, TCP_PSH);
    return true;
}

/// Queues some of the stream's next bytes, of which there are at most `max_size`, as one segment or
/// the end of one. They must last until they are acknowledged. Returns how many that were: none if
/// memory is short or the queue is full.
inline u32 append(tcp_pcb& pcb, Bytes data, bool is_all) {
    if (data.size() > pcb.snd_buf || pcb.snd_queuelen >= TCP_SND_QUEUELEN)
        return 0;
    tcp_seg** end = &pcb.unsent;
    tcp_seg* last = nullptr;
    for (; *end; end = &last->next)
        last = *end;

    // The last may also be an old one that is to be repeated.
    bool extends = last && last->len < pcb.mss && start_of(*last) + last->len == pcb.snd_lbb;
    u32 size = u32(data.size());
    if (extends)
        size = std::min<u32>(size, pcb.mss - last->len);
    else if (size > pcb.mss && !is_all)
        size -= size % pcb.mss;
    bool pushes = is_all && size == data.size();
    if (!(extends ? extend(pcb, *last, data.first(size), pushes)
                  : insert(pcb, *end, pcb.snd_lbb, data.first(size), pushes)))
        return 0;
    pcb.snd_lbb += size;
    pcb.snd_buf -= size;
    return size;
}

/// Leaves a large segment with some of its bytes.
inline void narrow(tcp_seg& segment, u32 offset, u32 size) {
    pbuf& body = *segment.p->next;
    body.payload = static_cast<u8*>(body.payload) + offset;
    body.len = body.tot_len = segment.len = u16(size);
    segment.p->tot_len = u16(TCP_HLEN + size);
    segment.tcphdr->seqno = lwip_htonl(start_of(segment) + offset);
}

/// If a segment is large, this gives back what the peer has acknowledged of it.
inline void trim(tcp_pcb& pcb, tcp_seg& segment) {
    if (segment.len > pcb.mss && TCP_SEQ_LT(start_of(segment), pcb.lastack)) {
        u16 taken = u16(pcb.lastack - start_of(segment));
        narrow(segment, taken, segment.len - taken);
        pcb.snd_buf += taken;
        pcb.sent(pcb.callback_arg, &pcb, taken);
    }
}

/// Trims a segment. What lies more than `reach` past the last acknowledgement becomes the next. It
/// keeps at least `mss` bytes, and all if memory is short.
inline void cut(tcp_pcb& pcb, tcp_seg& segment, u32 reach) {
    trim(pcb, segment);
    u32 room = reach - std::min(reach, start_of(segment) - pcb.lastack);
    u32 size = std::max<u32>(room - room % pcb.mss, pcb.mss);
    if (segment.len > std::max(room, size) &&
        insert(pcb, segment.next, start_of(segment) + size,
               bytes_in(*segment.p->next).subspan(size), TCPH_FLAGS(segment.tcphdr) & TCP_PSH))
        narrow(segment, 0, size);
}

/// Makes the first of what is under way fit to be repeated alone.
inline void single_out(tcp_pcb& pcb) {
    if (pcb.unacked)
        cut(pcb, *pcb.unacked, 0);
}

/// Cuts the next segment to be sent at the window's edge. That takes memory, so if there is none to
/// spare, it waits for as long as an acknowledgement is still to come.
inline void fit_window(tcp_pcb& pcb, bool has_spare_memory) {
    u32 window = std::min(pcb.snd_wnd, pcb.cwnd);
    if (pcb.unsent &&
        (!pcb.unacked ||
         (has_spare_memory && TCP_SEQ_LEQ(start_of(*pcb.unsent) + pcb.mss, pcb.lastack + window))))
        cut(pcb, *pcb.unsent, window);
}

}  // namespace cairn::netsvc::segments
