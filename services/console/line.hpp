// One end from which the system can be watched and managed: the serial line with the screen, or the
// managing guest's COM2. docs/console.md describes its keys and its output.
#pragma once

#include "services/console/encoder.hpp"
#include "services/console/outlet.hpp"
#include "services/console/shell.hpp"

namespace cairn::console {

/// Owns the line's keys, notices, prompt and answers. Channels' output is written by others, who
/// get the line only while none of those waits.
class Line {
public:
    /// What `attached` gives while the line shows the prompt.
    static constexpr u32 prompt = ConsoleStart::manager;

    /// `client` is ConsoleStart::serial or ::manager.
    Line(Context& context, u32 client, u32 attached_at_first);

    /// Does a little work. Returns false if there is none that it can do now.
    bool step();

    u32 attached() const { return attached_; }

    /// Whether one run of a channel's output can be written, and leave room for what a key causes.
    bool takes_output() { return greeted_ && !answer_ && has_room(3 * Encoder::short_run); }

    /// Whether the last piece is unfinished and is `owner`'s.
    bool is_held_by(const void* owner) const { return owner_ == owner && encoder_.in_piece(); }

    /// These return whether they had to start a new piece.
    bool put_raw(const void* owner, u8 byte);
    bool put_text(const void* owner, std::string_view name, std::string_view suffix, u8 byte);

    /// Ends the run.
    void flush() { wire_.write(encoder_.take()); }

private:
    enum class Keys : u8 { plain, command, name, request };

    /// One byte more than a numbered command, so that the shell sees when one is too long.
    using Typed = Text<max_command + 11>;

    bool has_room(size_t bytes) { return wire_.has_room(bytes); }

    bool send_answer();
    void send_tagged(const Answer& answer);
    void send_at_prompt(const Answer& answer);
    void put_at_prompt(std::string_view text);
    bool show_prompt();
    void send_line(std::string_view tag, std::string_view text);
    void notice(std::string_view text) { send_line("console", text); }

    bool take_keys();
    bool take_key(u8 key);
    bool deliver(u8 key);
    void take_command_key(u8 key);
    void take_typed_line();
    void take_prompt_key(u8 key);
    void run(const Asker& asker, std::string_view command);
    void attach(u32 client);

    Context& context_;
    u32& lasting_attached_;
    u32 attached_;
    bool greeted_ = false;

    Outlet wire_;
    Encoder encoder_;
    const void* owner_ = nullptr;  ///< Of the last piece.

    Shell shell_;
    std::optional<Answer> answer_;  ///< Waits for room.

    RingReader<Signal> keyboard_;
    std::optional<RingReader<Signal>> screen_keyboard_;
    Keys keys_ = Keys::plain;
    Typed typed_, typed_at_prompt_;
    TextFilter prompt_filter_;
    u8 last_prompt_key_ = 0;
    u64 stall_end_ = never;
    u64 delivered_ = 0;  ///< Since `stall_end_` was set.
};

}  // namespace cairn::console
