// A console with two guests, and a stand-in for root. Time counts milliseconds.
#pragma once

#include "services/console/multiplexer.hpp"

#include <doctest/doctest.h>
#include <map>
#include <memory>
#include <string>
#include <vector>

using namespace cairn;

struct NoSignal {
    void up() const {}
};

constexpr u32 serial = ConsoleStart::serial, root = ConsoleStart::root,
              manager = ConsoleStart::manager, web = ConsoleStart::first_guest, db = web + 1;
inline const std::string tag = "\x1e", raw = "\x1f", cut = "\x1c\r\n", key = "\x1d";

inline size_t put(ByteRing& ring, std::string_view text) {
    return RingWriter(ring, NoSignal{}).write(bytes_of(text));
}

inline std::string take(ByteRing& ring) {
    u8 buffer[ByteRing::capacity];
    return {buffer, buffer + RingReader(ring, NoSignal{}).read(buffer)};
}

struct Bench : console::Peers {
    virtual ~Bench() = default;

    void wake(u32) override {}

    void ask_root(ManagementRequest request) override {
        requests.push_back(request);
        if (verdict)
            answer(request, *verdict);
    }

    void answer(ManagementRequest request, Verdict given) const {
        status->summary.answers[request.line] = {request.sequence, given,
                                                 status->components[request.component].starts};
    }

    /// Serves until nothing moves, and returns what went to the line.
    std::string run(u32 line = serial) {
        std::string sent;
        for (bool again = true; again;) {
            deadline = multiplexer->serve(now);
            std::string more = take(channels[line].input);
            again = !more.empty() || deadline <= now;
            sent += more;
        }
        return sent;
    }

    std::string print(u32 guest, std::string_view text) {
        REQUIRE(put(channels[guest].output, text) == text.size());
        return run(guest == manager ? manager : serial);
    }

    std::string type(std::string_view keys) { return print(serial, keys); }

    std::string restart() {
        multiplexer = std::make_unique<console::Multiplexer>(context);
        return run();
    }

    ConsoleStart start{1000, 5, 5, 0, {{"serial"}, {"root"}, {"manage"}, {"web"}, {"db"}},
                       0,    0, 0, 1};
    std::vector<ConsoleChannel> channels{5};
    std::unique_ptr<SystemStatus> status = std::make_unique<SystemStatus>();
    std::unique_ptr<console::Lasting> lasting = std::make_unique<console::Lasting>();
    std::vector<NetView> networks{2};
    console::Context context{start, channels.data(), *status, *lasting, *this, networks.data()};
    std::unique_ptr<console::Multiplexer> multiplexer;

    std::vector<ManagementRequest> requests;
    std::optional<Verdict> verdict = Verdict::accepted;  ///< Without one, root does not answer.
    u64 now = 0, deadline = 0;
    std::string greeting = restart();
};

/// Follows docs/console.md. Raw text goes by "raw", and text outside any piece by "foreign".
inline std::map<std::string, std::string> decode(std::string_view line) {
    std::map<std::string, std::string> channels;
    while (!line.empty()) {
        std::string_view piece = line.substr(0, std::min(line.find('\n'), line.size() - 1) + 1);
        line.remove_prefix(piece.size());
        if (piece.ends_with(cut))
            piece.remove_suffix(cut.size());
        if (piece.starts_with(tag)) {
            size_t end = piece.find("] ");
            channels[std::string(piece.substr(2, end - 2))] += piece.substr(end + 2);
        } else if (piece.starts_with(raw)) {
            for (size_t index = 1; index < piece.size(); ++index)
                channels["raw"] +=
                    piece[index] == 0x10 ? char(piece[++index] ^ 0x40) : piece[index];
        } else {
            channels["foreign"] += piece;
        }
    }
    return channels;
}
