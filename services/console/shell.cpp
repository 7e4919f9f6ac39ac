#include "services/console/shell.hpp"

#include "services/console/net_table.hpp"

namespace cairn::console {
namespace {

using std::string_view;

constexpr string_view help_lines[] = {
    "list [--json]    each guest's and service's state",
    "stats [--json]   their CPU time, memory and exits",
    "net [--json]     the networks' addresses, leases and counters",
    "devices [--json] the PCI functions, their owners, and which can be assigned",
    "start NAME       starts a guest",
    "stop NAME        presses its power button",
    "restart NAME     stops it, and starts it again",
    "kill NAME        destroys a guest or service without asking",
    "log NAME         its last output; NAME/vmm gives that of a guest's VMM",
    "attach NAME      joins this line to a guest's COM1; Ctrl-] m comes back",
    "reboot           stops all guests, and resets the machine",
    "poweroff         stops all guests, and turns the machine off",
};

string_view take_word(string_view& text) {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    string_view word = text.substr(0, text.find(' '));
    text.remove_prefix(word.size());
    return word;
}

Result<void, AnswerText> outcome_of(Verdict verdict, string_view name) {
    switch (verdict) {
    case Verdict::accepted: return {};
    case Verdict::not_a_guest:
        return AnswerText("{} is no guest; a service other than root can be killed or restarted",
                          name);
    case Verdict::shutting_down: return AnswerText("the machine is shutting down");
    case Verdict::malformed: break;
    }
    return AnswerText("root does not know this request; check that all modules are from one build");
}

}  // namespace

// Taking a command apart.

u32 Shell::run(const Asker& asker, string_view command) {
    asker_ = asker;
    position_ = 0;
    bool is_too_long = command.size() > max_command;
    string_view verb = take_word(command), argument = take_word(command), more = take_word(command);
    if (is_too_long)
        finish(AnswerText("the command is too long; use at most {} bytes", max_command));
    else if (!more.empty())
        finish(AnswerText("\"{}\" is one word too many; help lists the commands", more));
    else if (auto started = start(verb, argument); !started)
        finish(started);
    return std::exchange(attach_, nobody);
}

Result<void, AnswerText> Shell::start(string_view verb, string_view argument) {
    constexpr std::pair<string_view, Verb> with_name[] = {{"start", Verb::start},
                                                          {"stop", Verb::stop},
                                                          {"restart", Verb::restart},
                                                          {"kill", Verb::kill}};
    for (auto [word, meaning] : with_name) {
        if (verb == word)
            return start_request(meaning, TRY(find(verb, argument)));
    }
    if (verb == "list" || verb == "stats" || verb == "net" || verb == "devices")
        return start_table(verb, argument);
    if (verb == "log")
        return start_log(argument);
    if (verb == "attach") {
        u32 client = TRY(find(verb, argument));
        if (!context_.is_guest(client))
            return AnswerText("{} is no guest; list shows them", argument);
        attach_ = client;
        finish();
        return {};
    }

    if (verb != "help" && verb != "reboot" && verb != "poweroff")
        return AnswerText("unknown command \"{}\"; help lists the commands", verb);
    if (verb == "help") {
        phase_ = Phase::help;
        return {};
    }
    if (!argument.empty())
        return AnswerText("{} is for the whole machine and takes no name; for one guest, use {}",
                          verb, verb == "reboot" ? "restart" : "stop");
    return start_request(verb == "reboot" ? Verb::reboot : Verb::poweroff, 0);
}

string_view Shell::component_name(u32 component) const {
    return component == console_component ? "console" : context_.name_of(component);
}

Result<u32, AnswerText> Shell::find(string_view verb, string_view name) const {
    if (name.empty())
        return AnswerText("{} needs a name; list shows them", verb);
    for (u32 component = 0; component < context_.start.client_count; ++component) {
        if (component_name(component) == name)
            return component;
    }
    return AnswerText("nothing is named \"{}\"; list shows the names", name);
}

Result<void, AnswerText> Shell::start_table(string_view verb, string_view argument) {
    if (!argument.empty() && argument != "--json")
        return AnswerText("unknown option \"{}\"; the only one is --json", argument);
    table_ = {.is_json = !argument.empty(), .has_usage = verb == "stats"};
    if (verb == "net") {
        if (!table_.is_json && context_.start.net_service_count == 0)
            return AnswerText("this system has no network");
        phase_ = Phase::net;
        return {};
    }
    rows_ = verb == "devices" ? Phase::devices : Phase::table;
    for (u32 component = 0; component < context_.start.client_count; ++component)
        table_.name_width = std::max(table_.name_width, component_name(component).size());
    return start_request(Verb::measure, 0);
}

Result<void, AnswerText> Shell::start_request(Verb verb, u32 component) {
    // `kill` must work whatever else is waiting. Without a watch it is answered a moment early.
    if (verb != Verb::measure && verb != Verb::kill && !asker_.number.view().empty() &&
        std::ranges::all_of(watches_, [](auto& watch) { return watch.has_value(); }))
        return AnswerText("{} commands are waiting already; try again when one has ended",
                          std::size(watches_));
    request_ = {verb, line_, u16(component)};
    phase_ = Phase::ask_root;
    return {};
}

Result<void, AnswerText> Shell::start_log(string_view name) {
    constexpr string_view suffix = "/vmm";
    bool of_vmm = name.ends_with(suffix);
    u32 component = TRY(find("log", name.substr(0, name.size() - (of_vmm ? suffix.size() : 0))));
    if (of_vmm && !context_.has_vmm(component))
        return AnswerText("only a guest has a VMM; leave out \"{}\"", suffix);

    const Lasting::Client& histories = context_.lasting.clients[component];
    history_ = context_.is_guest(component) && !of_vmm ? &histories.output : &histories.log;
    position_ = history_->begin();
    log_end_ = history_->end();
    filter_ = {};
    log_name_ = decltype(log_name_)("{}", name);
    phase_ = Phase::log;
    return {};
}

// Answering.

void Shell::finish(const Result<void, AnswerText>& outcome) {
    outcome_ = outcome;
    phase_ = Phase::end;
}

std::optional<Answer> Shell::next_answer() {
    if (phase_ == Phase::ask_root || phase_ == Phase::await_root)
        consult_root();
    for (auto& watch : watches_) {
        if (auto answer = watch ? check(*watch) : std::nullopt) {
            watch.reset();
            return answer;
        }
    }

    std::optional<Answer> answer;
    if (phase_ == Phase::table)
        answer = next_row();
    else if (phase_ == Phase::net)
        answer = line_or_end(net_line(context_, position_++, table_.is_json));
    else if (phase_ == Phase::devices)
        answer = line_or_end(device_line(context_, position_++, table_));
    else if (phase_ == Phase::log)
        answer = next_log_line();
    else if (phase_ == Phase::help && position_ < std::size(help_lines))
        answer = line(AnswerText("{}", help_lines[position_++]));
    else if (phase_ == Phase::help)
        finish();
    if (answer || phase_ != Phase::end)
        return answer;

    phase_ = Phase::idle;
    if (!outcome_)
        return Answer{asker_, Answer::Kind::error, outcome_.error()};
    return Answer{asker_, Answer::Kind::ok};
}

void Shell::consult_root() {
    if (phase_ == Phase::ask_root) {
        u32& sequence = context_.lasting.sequence[line_];
        request_.sequence = sequence = std::max(sequence + 1, 1U);
        context_.peers.ask_root(request_);
        phase_ = Phase::await_root;
    }
    const SystemStatus& status = context_.status;
    auto answer = status.read(status.summary.answers[line_]).value_or(ManagementAnswer{});
    if (answer.sequence != request_.sequence)
        return;

    finish(outcome_of(answer.verdict, component_name(request_.component)));
    if (outcome_ && request_.verb == Verb::measure) {
        phase_ = rows_;
    } else if (outcome_ && !asker_.number.view().empty()) {
        auto* free = std::ranges::find_if(watches_, [](auto& watch) { return !watch; });
        if (free != std::end(watches_)) {
            *free = {asker_, request_, answer.starts};
            phase_ = Phase::idle;
        }
    }
}

std::optional<Answer> Shell::check(const Watch& watch) const {
    const SystemStatus& status = context_.status;
    auto ok = [&] { return Answer{watch.asker, Answer::Kind::ok}; };
    Verb verb = watch.request.verb;
    if (verb == Verb::reboot || verb == Verb::poweroff)
        return status.read(status.summary.is_final).value_or(0) ? std::optional(ok())
                                                                : std::nullopt;
    if (watch.request.component < ConsoleStart::first_guest)
        return ok();  // This console will not see the restart.

    auto guest = status.read(status.components[watch.request.component]);
    if (!guest)
        return std::nullopt;
    if (guest->starts != watch.starts)
        return ok();
    if (guest->state == RunState::stopping || guest->state == RunState::waiting)
        return std::nullopt;
    if (verb == Verb::stop || verb == Verb::kill || guest->state == RunState::running)
        return ok();
    return Answer{watch.asker, Answer::Kind::error,
                  AnswerText("{} did not start; \"log root\" says why",
                             component_name(watch.request.component))};
}

/// Position 0 is the head. Then come root, the serial driver, the console, the guests and the other
/// services.
std::optional<Answer> Shell::next_row() {
    const SystemStatus& status = context_.status;
    u32 count = context_.start.client_count;
    auto summary = status.read(status.summary);
    if (!summary)
        return std::nullopt;
    if (position_ == 0) {
        ++position_;
        return line(table_.head());
    }
    if (position_ > count) {
        finish();
        AnswerText foot = table_.foot(*summary);
        return foot.view().empty() ? std::nullopt : std::optional(line(foot));
    }

    u32 component = position_ == 1   ? ConsoleStart::root
                    : position_ == 2 ? ConsoleStart::serial
                                     : u32(position_ - 1);
    auto entry = status.read(status.components[component]);
    if (!entry)
        return std::nullopt;
    return line(table_.row({component, component_name(component), *entry, *summary,
                            context_.is_guest(component), context_.has_vmm(component),
                            position_++ == count}));
}

std::optional<Answer> Shell::line_or_end(const std::optional<AnswerText>& text) {
    if (text)
        return line(*text);
    finish();
    return std::nullopt;
}

std::optional<Answer> Shell::next_log_line() {
    constexpr size_t longest = max_answer_line - 8;  // The filter gives up to five bytes at once.
    Answer answer{.asker = asker_, .kind = Answer::Kind::log, .is_cut = true};
    position_ = std::max(position_, history_->begin());  // New output may have overtaken us.
    while (position_ < log_end_ && answer.is_cut && answer.text.view().size() < longest) {
        filter_.put(history_->at(position_++), [&](u8 byte) {
            if (byte == '\n')
                answer.is_cut = false;
            else
                answer.text.append("{}", char(byte));
        });
    }
    if (position_ < log_end_)
        return answer;
    finish();
    bool is_empty = std::exchange(answer.is_cut, false) && answer.text.view().empty();
    return is_empty ? std::nullopt : std::optional(answer);
}

}  // namespace cairn::console
