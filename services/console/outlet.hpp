// Where a line's output goes.
#pragma once

#include "services/console/context.hpp"

namespace cairn::console {

/// One end sets the pace: the serial line, or without one the screen. A screen beside a serial line
/// misses what it has no room for. With neither, all output is dropped.
class Outlet {
public:
    /// `client` is ConsoleStart::serial or ::manager.
    Outlet(const Context& context, u32 client) {
        if (client != ConsoleStart::serial || context.start.has_serial)
            paced_ = context.writer(client);
        if (client == ConsoleStart::serial && context.start.screen != nobody)
            (paced_ ? mirror_ : paced_) = context.writer(context.start.screen);
    }

    bool has_room(size_t bytes) { return !paced_ || paced_->space(bytes) >= bytes; }

    void write(Bytes run) {
        if (paced_)
            paced_->write(run);
        if (mirror_)
            mirror(run);
    }

private:
    /// The notice is a whole piece, and the screen skips from there to the start of the next. Room
    /// for it is kept, so that it is the last thing on a screen that has fallen behind.
    void mirror(Bytes run) {
        constexpr std::string_view notice =
            "\x1c\r\n\x1e[console] the screen has missed output\r\n";
        size_t room = mirror_->space(0);
        bool fits = room >= run.size() + (is_behind_ ? ByteRing::capacity / 2 : notice.size());
        if (fits)
            mirror_->write(run);
        else if (!is_behind_ && room >= notice.size())
            mirror_->write(bytes_of(notice));
        is_behind_ = !fits;
    }

    std::optional<RingWriter<Signal>> paced_, mirror_;
    bool is_behind_ = false;
};

}  // namespace cairn::console
