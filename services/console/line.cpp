#include "services/console/line.hpp"

namespace cairn::console {
namespace {

using std::string_view;

/// While keys wait for a guest, it must take this many bytes in this time.
constexpr u64 stall_bytes = 1024, stall_milliseconds = 60'000;
static_assert(max_answer_line + 64 <= Encoder::long_run);

u8 number_of(u32 client) {
    return client == ConsoleStart::manager;
}

bool is_enter(u8 key) {
    return key == '\r' || key == '\n';
}

char printable(u8 key) {
    return key >= ' ' && key <= '~' ? char(key) : '?';
}

}  // namespace

Line::Line(Context& context, u32 client, u32 attached_at_first)
    : context_(context), lasting_attached_(context.lasting.attached[number_of(client)]),
      attached_(lasting_attached_ ? lasting_attached_ - 1 : attached_at_first),
      wire_(context, client), shell_(context, number_of(client)),
      keyboard_(context.reader(client, &ConsoleChannel::output)) {
    if (attached_ != prompt && !context.is_guest(attached_))
        attached_ = nobody;
    if (client == ConsoleStart::serial && context.start.screen != nobody)
        screen_keyboard_ = context.reader(context.start.screen, &ConsoleChannel::output);
}

bool Line::step() {
    if (!greeted_) {
        if (!has_room(2 * Encoder::short_run))
            return false;
        greeted_ = true;
        notice("ready");
        attach(attached_);
    }
    bool moved = take_keys(), was_busy = shell_.is_busy();
    return send_answer() || show_prompt() || moved || was_busy != shell_.is_busy();
}

// Output.

bool Line::put_raw(const void* owner, u8 byte) {
    bool starts = !is_held_by(owner);
    owner_ = owner;
    if (starts)
        encoder_.start_raw();
    encoder_.put_raw(byte);
    return starts;
}

bool Line::put_text(const void* owner, string_view name, string_view suffix, u8 byte) {
    bool starts = !is_held_by(owner);
    owner_ = owner;
    if (starts)
        encoder_.start_tagged(name, suffix);
    encoder_.put_text(byte);
    return starts;
}

void Line::send_line(string_view tag, string_view text) {
    encoder_.start_tagged(tag);
    encoder_.put_own(text);
    encoder_.put_own("\n");
    flush();
}

bool Line::send_answer() {
    if (!answer_)
        answer_ = shell_.next_answer();
    if (!answer_ || !has_room(Encoder::long_run))
        return false;
    if (!answer_->asker.at_prompt)
        send_tagged(*answer_);
    else if (attached_ == prompt)
        send_at_prompt(*answer_);
    flush();
    answer_ = shell_.next_answer();
    return true;
}

void Line::send_tagged(const Answer& answer) {
    using enum Answer::Kind;
    string_view number = answer.asker.number;
    if (answer.kind == log && number.empty())
        encoder_.start_tagged(shell_.log_name(), "/log");
    else
        encoder_.start_tagged(Text<16>("manage{}{}", number.empty() ? "" : "/", number),
                              answer.kind == ok || answer.kind == error ? "/end" : "");
    encoder_.put_own(answer.kind == ok ? "ok" : answer.kind == error ? "error: " : "");
    encoder_.put_own(answer.text);
    if (answer.is_cut)
        encoder_.cut();
    else
        encoder_.put_own("\n");
}

/// A log is a guest's text, so even here each of its lines has a tag.
void Line::send_at_prompt(const Answer& answer) {
    if (answer.kind == Answer::Kind::ok)
        return;
    if (answer.kind == Answer::Kind::log)
        put_at_prompt(Text<48>("[{}/log] ", shell_.log_name()));
    if (answer.kind == Answer::Kind::error)
        put_at_prompt("error: ");
    put_at_prompt(answer.text);
    put_at_prompt("\r\n");
}

void Line::put_at_prompt(string_view text) {
    for (u8 byte : bytes_of(text))
        put_raw(this, byte);
}

/// Also draws it again, with what has been typed, when other lines have come in between.
bool Line::show_prompt() {
    if (attached_ != prompt || shell_.is_busy() || answer_ || encoder_.in_piece() ||
        !has_room(Encoder::short_run))
        return false;
    put_at_prompt("\rcairn> ");
    put_at_prompt(typed_at_prompt_);
    flush();
    return true;
}

// Input.

bool Line::take_keys() {
    u8 keys[64];
    auto& keyboard = screen_keyboard_ && !keyboard_.available() ? *screen_keyboard_ : keyboard_;
    size_t count = keyboard.peek(keys), used = 0;
    while (used < count && take_key(keys[used]))
        ++used;
    // A later console would take the rest of a key sequence, and what follows it, for input.
    lasting_attached_ = 1 + (keys_ == Keys::plain ? attached_ : nobody);
    keyboard.consume(used);
    if (count == 0)
        stall_end_ = never;
    return used;
}

/// Returns false if the key must wait.
bool Line::take_key(u8 key) {
    bool is_doubled = key == wire::command_key && keys_ == Keys::command;
    if (key == wire::command_key && !is_doubled) {
        keys_ = Keys::command;
        return true;
    }
    if (is_doubled || (keys_ == Keys::plain && attached_ != prompt)) {
        if (!deliver(key))
            return false;
        keys_ = Keys::plain;
        return true;
    }

    bool needs_shell = keys_ == Keys::plain || (keys_ == Keys::request && is_enter(key));
    if ((needs_shell && (shell_.is_busy() || answer_)) || !has_room(2 * Encoder::short_run))
        return false;
    if (keys_ == Keys::plain)
        take_prompt_key(key);
    else if (keys_ == Keys::command)
        take_command_key(key);
    else if (is_enter(key))
        take_typed_line();
    else if (keys_ == Keys::request || key != ' ')
        typed_.append("{}", printable(key));
    return true;
}

bool Line::deliver(u8 key) {
    if (!context_.is_guest(attached_) || context_.writer(attached_).write({&key, 1})) {
        if (++delivered_ == stall_bytes)
            stall_end_ = never;
        return true;
    }
    if (stall_end_ == never) {
        stall_end_ = context_.after_milliseconds(stall_milliseconds);
        delivered_ = 0;
    }
    if (!context_.has_come(stall_end_) || !has_room(Encoder::short_run))
        return false;
    attach(nobody);
    return true;
}

void Line::take_command_key(u8 key) {
    keys_ = Keys::plain;
    if (key == 'd') {
        attach(nobody);
    } else if (key == 'm') {
        attach(prompt);
    } else if (key == 'n') {
        u32 next = context_.is_guest(attached_ + 1) ? attached_ + 1 : ConsoleStart::first_guest;
        attach(context_.is_guest(next) ? next : nobody);
    } else if (key == '=') {
        size_t room =
            context_.is_guest(attached_) ? context_.writer(attached_).space(0) : page_size;
        send_line("manage/room", Text<8>("{}", room));
    } else if (key == 'a' || key == ':') {
        keys_ = key == 'a' ? Keys::name : Keys::request;
        typed_ = {};
    } else {
        notice("after Ctrl-]: m manages the system, n attaches the next guest, a NAME Enter "
               "attaches that guest, d detaches, Ctrl-] sends Ctrl-]");
    }
}

void Line::take_typed_line() {
    string_view text = typed_;
    if (std::exchange(keys_, Keys::plain) == Keys::name) {
        u32 guest = context_.find_guest(text);
        if (guest == nobody)
            notice("no guest has that name; Ctrl-] n goes through them all");
        return attach(guest);  // What follows is not for the last guest, in any case.
    }
    Asker asker;
    size_t digits = text.find_first_not_of("0123456789");
    if (digits >= 1 && digits <= 9 && text[digits] == ' ') {
        asker.number.append("{}", text.substr(0, digits));
        text.remove_prefix(digits + 1);
    }
    run(asker, text);
}

void Line::run(const Asker& asker, string_view command) {
    if (u32 guest = shell_.run(asker, command); guest != nobody)
        attach(guest);
}

void Line::take_prompt_key(u8 key) {
    constexpr u8 interrupt = 0x03, backspace = 0x08, erase_line = 0x15, erase = 0x7f;
    if (std::exchange(last_prompt_key_, key) == '\r' && key == '\n')
        return;
    show_prompt();

    string_view typed = typed_at_prompt_;
    if (is_enter(key) || key == interrupt || key == erase_line) {
        put_at_prompt(is_enter(key) ? "\r\n" : "^C\r\n");
        if (is_enter(key) && typed.find_first_not_of(' ') != string_view::npos)
            run({.at_prompt = true}, typed);
        typed_at_prompt_ = {};
        prompt_filter_ = {};
    } else if (key == backspace || key == erase) {
        put_at_prompt(typed.empty() ? "" : "\b \b");
        typed_at_prompt_ = Typed("{}", typed.substr(0, typed.size() - 1));
    } else {
        // The filter swallows what cursor keys send, and a terminal's replies to a guest.
        prompt_filter_.put(key, [&](u8 byte) {
            if (typed_at_prompt_.view().size() <= max_command) {
                typed_at_prompt_.append("{}", printable(byte));
                put_raw(this, u8(printable(byte)));
            }
        });
    }
    flush();
}

void Line::attach(u32 client) {
    u32 previous = std::exchange(attached_, client);
    if (context_.is_guest(previous) && previous != client)
        context_.writer(previous).discard();
    stall_end_ = never;
    typed_at_prompt_ = {};
    if (client != nobody)
        notice(Text<48>("attached to {}", context_.name_of(client)));
    else if (previous != nobody)
        notice("detached");
    if (client == prompt) {
        put_at_prompt("help lists the commands. Guests' output now goes only to their logs.\r\n");
        flush();
    }
}

}  // namespace cairn::console
