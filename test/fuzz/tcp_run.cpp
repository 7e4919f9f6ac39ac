// Any frames from the wire: a run holds only segments of one stream, in order and each byte once.
#include "vmm/virtio/tcp_run.hpp"

#include "test/fuzz/fuzz.hpp"

namespace cairn::fuzz {
namespace {

using net::Offloads;
using vmm::virtio::TcpRun;

template <typename Header>
Header& at(Input& frame, u32 offset) {
    return *reinterpret_cast<Header*>(&frame[offset]);
}

/// Makes the segments of one connection. The input spoils some, since noise alone would never join.
class Stream : Choices {
public:
    explicit Stream(Bytes input)
        : Choices(input), is_ipv4_(below(2)), option_words_(below(11)), full_(400 + below(8600)),
          sequence_(any<u32>()), identification_(any<u16>()) {}

    Input next() {
        u32 tcp_start = is_ipv4_ ? 34 : 54, headers_size = tcp_start + 20 + 4 * option_words_;
        u32 payload = seldom() ? below(2 * full_) : full_;
        Input frame(headers_size);
        frame.resize(headers_size + payload, u8(identification_));
        at<net::EthernetHeader>(frame, 0).type =
            is_ipv4_ ? net::ether_type::ipv4 : net::ether_type::ipv6;
        u16 tcp_size = u16(frame.size() - tcp_start);
        if (is_ipv4_)
            at<net::Ipv4Header>(frame, 14) = {0x45, 0, u16(20 + tcp_size), identification_, 0,
                                              64,   6};
        else
            at<net::Ipv6Header>(frame, 14) = {6 << 28, tcp_size, 6, 64};
        at<net::TcpHeader>(frame, tcp_start) = {
            80, 90, sequence_, 7, u8((5 + option_words_) << 4), net::TcpHeader::ack};
        sequence_ += payload;
        ++identification_;

        while (seldom())
            frame[below(headers_size)] ^= u8(1 << below(8));
        if (seldom())
            frame.resize(1 + below(u32(frame.size())));
        return {frame.begin(), frame.end()};  // With no spare room, so that ASan sees an overrun.
    }

private:
    bool seldom() { return one_in(16); }

    bool is_ipv4_;
    u32 option_words_, full_, sequence_;
    u16 identification_;
};

/// Cuts the joined frame up again as a NIC would, and compares all but the checksums.
void check(TcpRun& run, std::vector<Input>& segments) {
    net::Descriptor work = run.finish();
    Input joined;
    for (Bytes piece : run.pieces())
        joined.insert(joined.end(), piece.begin(), piece.end());
    require(work.size == joined.size() && work.size <= net::max_frame_size,
            "a run has the size that it states, within the limit");
    bool is_ipv4 = has(work.offloads, Offloads::tcp4);
    u32 stated = is_ipv4 ? 14 + at<net::Ipv4Header>(joined, 14).total_size
                         : 54 + at<net::Ipv6Header>(joined, 14).payload_size;
    require(stated == work.size, "IP's header has the run's size");

    u32 offset = work.payload_start;
    for (u16 number = 0; Input & segment : segments) {
        u32 payload = std::min<u32>(work.segment_size, work.size - offset);
        Input cut(joined.begin(), joined.begin() + work.payload_start);
        cut.insert(cut.end(), joined.begin() + offset, joined.begin() + offset + payload);
        require(cut.size() == segment.size(), "each segment has its size again");
        if (is_ipv4) {
            auto& ip = at<net::Ipv4Header>(cut, 14);
            ip.total_size = u16(cut.size() - 14);
            ip.identification = u16(ip.identification + number++);
            ip.checksum = at<net::Ipv4Header>(segment, 14).checksum;
        } else {
            at<net::Ipv6Header>(cut, 14).payload_size = u16(cut.size() - 54);
        }
        auto& tcp = at<net::TcpHeader>(cut, work.checksum_start);
        tcp.sequence = tcp.sequence + (offset - work.payload_start);
        tcp.checksum = at<net::TcpHeader>(segment, work.checksum_start).checksum;
        offset += payload;
        if (offset != work.size)
            tcp.flags &= ~net::TcpHeader::psh;
        require(cut == segment, "segmenting a run gives the same segments again");
    }
    require(offset == work.size, "a run holds nothing else");
}

net::Descriptor verified(const Input& frame) {
    return {.size = u32(frame.size()), .is_verified = true};
}

void join(Bytes input) {
    Stream stream(input);
    std::vector<Input> segments{stream.next()};
    TcpRun run;
    if (!TcpRun::may_start_with(verified(segments[0]), segments[0]) ||
        !run.start(segments[0], Offloads::tcp4 | Offloads::tcp6))
        return;
    do
        segments.push_back(stream.next());
    while (run.extend(verified(segments.back()), segments.back()));
    segments.pop_back();
    require(run.segments() == segments.size(), "a run counts what it has taken");
    check(run, segments);
}

const Target target("tcp-run", join, noise<1000, 256>);

}  // namespace
}  // namespace cairn::fuzz
