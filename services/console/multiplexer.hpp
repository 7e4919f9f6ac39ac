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
    /// `signals` has the badges of those that have signalled since the last call.
    u64 serve(u64 now, u64 signals = ~u64{0});

private:
    struct Source {
        RingReader<Signal> ring;
        History* history = nullptr;
        u32 client = 0;
        std::string_view suffix;
        bool is_output = false;  ///< Of a guest, as opposed to a log.
        TextFilter filter;
        bool is_queued = false;
        Source* next = nullptr;
    };

    void note_signals(u64 signals);
    void enqueue(Source& source);
    Source& dequeue();
    bool move_output();
    Source* choose_source();
    Source* find_waiting();
    void encode(Source& source, u8 byte);
    bool mirror_output();

    Context& context_;
    Line serial_, manager_;

    Source sources_[ConsoleStart::max_clients]
                   [2];  ///< Each client's log and output, if it has one.
    Source& root_ = sources_[ConsoleStart::root][0];
    Source* last_ = nullptr;
    Source* last_other_ = nullptr;  ///< The last source but root's that had a turn.

    /// Those but root's that may have bytes, in the order of their turns. The others will signal,
    /// so silent clients cost nothing.
    Source *queue_front_ = nullptr, *queue_back_ = nullptr;
    u64 next_sweep_ = 0;
    u64 turn_used_ = 0, turn_end_ = 0;

    /// How far the managing guest has followed the history of the guest that it has attached.
    u32 mirrored_ = nobody;
    u64 mirror_position_ = 0;
};

}  // namespace cairn::console
