// Runs the management commands of one line (docs/managing.md).
#pragma once

#include "services/console/context.hpp"
#include "services/console/tables.hpp"
#include "services/console/text_filter.hpp"

namespace cairn::console {

inline constexpr size_t max_command = 80;

/// Who gave a command: somebody at the prompt, or a program, which may have numbered it.
struct Asker {
    bool at_prompt = false;
    Text<9> number;
};

/// One line of an answer.
struct Answer {
    enum class Kind : u8 { text, log, ok, error };

    Asker asker;
    Kind kind;
    AnswerText text;      ///< Safe for a terminal. For an error, its cause.
    bool is_cut = false;  ///< A line of a log, which goes on in the next.
};

/// Never waits. The line asks for the answers one by one, when it has room for them.
class Shell {
public:
    Shell(Context& context, u8 line) : context_(context), line_(line) {}

    /// Whether it is within a command. One that only waits for a guest does not count.
    bool is_busy() const { return phase_ != Phase::idle; }

    /// It must not be busy. A command longer than `max_command` is refused. Returns the guest that
    /// the line is to attach, or `nobody`.
    u32 run(const Asker& asker, std::string_view command);

    std::optional<Answer> next_answer();

    /// Whose log the lines of kind `log` are from.
    std::string_view log_name() const { return log_name_; }

private:
    enum class Phase : u8 { idle, ask_root, await_root, table, net, devices, log, help, end };

    /// A numbered command that root has accepted, and whose end is awaited.
    struct Watch {
        Asker asker;
        ManagementRequest request;
        u64 starts;
    };

    Result<void, AnswerText> start(std::string_view verb, std::string_view argument);
    Result<void, AnswerText> start_table(std::string_view verb, std::string_view argument);
    Result<void, AnswerText> start_request(Verb verb, u32 component);
    Result<u32, AnswerText> find(std::string_view verb, std::string_view name) const;
    Result<void, AnswerText> start_log(std::string_view name);

    void consult_root();
    std::optional<Answer> next_row();
    std::optional<Answer> line_or_end(const std::optional<AnswerText>& text);
    std::optional<Answer> next_log_line();
    std::optional<Answer> check(const Watch& watch) const;
    Answer line(const AnswerText& text) const { return {asker_, Answer::Kind::text, text}; }
    void finish(const Result<void, AnswerText>& outcome = {});
    std::string_view component_name(u32 component) const;

    Context& context_;
    const u8 line_;

    Phase phase_ = Phase::idle;
    Asker asker_;
    u64 position_ = 0;  ///< In the table, the log or the help.
    Result<void, AnswerText> outcome_;
    u32 attach_ = nobody;

    ManagementRequest request_{};
    std::optional<Watch> watches_[16];
    Table table_;
    Phase rows_ = Phase::table;  ///< What follows root's answer to Verb::measure.

    const History* history_ = nullptr;
    u64 log_end_ = 0;
    TextFilter filter_;
    Text<max_name_length + 4> log_name_;
};

}  // namespace cairn::console
