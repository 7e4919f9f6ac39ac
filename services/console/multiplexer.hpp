// Shares the serial line between all channels, and keeps their histories.
#pragma once

#include "services/console/line.hpp"

namespace cairn::console {

/// Never waits, and trusts no client. It removes bytes from a ring only after it has passed them
/// on, so root knows that empty rings mean that all has been sent.
class Multiplexer {
public:
    explicit Multiplexer(Context& context);

    /// Does a bounded amount of work. Returns when to call again if no client signals before.
    u64 serve(u64 now);

private:
    struct Source {
        RingReader<Signal> ring;
        History* history = nullptr;
        u32 client = 0;
        std::string_view suffix;
        bool is_output = false;  ///< Of a guest, as opposed to a log.
        TextFilter filter;
    };

    bool move_output();
    Source* choose_source();
    Source* find_waiting();
    void encode(Source& source, u8 byte);
    bool mirror_output();

    Context& context_;
    Line serial_, manager_;

    Source sources_[2 * ConsoleStart::max_clients];
    size_t source_count_ = 0;
    Source *root_ = nullptr, *last_ = nullptr;
    size_t last_other_ = 0;  ///< The last source but root's that had a turn.
    u64 turn_used_ = 0, turn_end_ = 0;

    /// How far the managing guest has followed the history of the guest that it has attached.
    u32 mirrored_ = nobody;
    u64 mirror_position_ = 0;
};

}  // namespace cairn::console
