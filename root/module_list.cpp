#include "root/module_list.hpp"

#include "root/device_keys.hpp"
#include "root/network_plan.hpp"
#include "root/trust_plan.hpp"

#include <memory>

namespace cairn::root {
namespace {

using std::string_view;

/// If `name` is that key, the digit that it has for the pattern's N, or 0.
std::optional<unsigned> match(string_view pattern, string_view name) {
    size_t at = pattern.find('N');
    if (at == string_view::npos || name.size() != pattern.size())
        return name == pattern ? std::optional(0U) : std::nullopt;
    bool fits = name[at] >= '0' && name[at] <= '9' && name.starts_with(pattern.substr(0, at)) &&
                name.ends_with(pattern.substr(at + 1));
    return fits ? std::optional(unsigned(name[at] - '0')) : std::nullopt;
}

/// Reads the words of one line into its Module.
class LineReader {
public:
    /// The role of the first module is known, and its line need not name it.
    LineReader(Module& module, string_view line) : module_(module), words_(line) {}

    /// Reads on after a bad word, so that the module's name is known wherever it stands.
    Checked read() {
        TRY(read_role());
        if (module_.role == Role::component)
            module_.memory = least_memory;
        Checked first;
        for (auto word = words_.next(); !word.empty(); word = words_.next()) {
            Checked outcome = word == "--" ? read_command_line() : read_setting(word);
            if (first)
                first = outcome;
        }
        TRY(first);
        for (const Key& key : keys()) {
            bool is_given = seen_[&key - keys().data()][0];
            if (key.is_for(module_.role) && key.required && !is_given)
                return problem(key.name, "{} is missing; add {}=NAME", key.name, key.name);
            if (key.needs_kernel && is_given && !module_.is_driver_vm())
                return problem(key.name, "{} is for a driver VM; add kernel=NAME, or remove it",
                               key.name);
        }
        TRY(check_keys(module_));
        if (module_.size == 0 && module_.role != Role::root)
            return problem("", "the file is empty; check its path, and copy it again");
        return {};
    }

private:
    Checked read_role() {
        string_view word = words_.next();
        if (word.starts_with('/'))  // Boot loaders other than GRUB start with the module's path.
            word = words_.next();
        if (module_.role == Role::root) {
            if (word.empty() || word == "root")
                return {};
            return problem("",
                           "the first module is root, not \"{}\"; leave its line empty, or "
                           "start it with root",
                           printable(word));
        }
        constexpr std::pair<string_view, Role> roles[] = {
            {"serial", Role::serial},   {"screen", Role::screen},       {"console", Role::console},
            {"blksvc", Role::blksvc},   {"driver", Role::driver},       {"guest", Role::guest},
            {"network", Role::network}, {"component", Role::component}, {"trusted", Role::trusted},
            {"file", Role::file}};
        for (auto [name, role] : roles) {
            if (word == name) {
                module_.role = role;
                return {};
            }
        }
        constexpr string_view fix =
            "start the line with serial, screen, console, blksvc, driver, network, "
            "guest, component, trusted or file";
        if (word.empty())
            return problem("", "the role is missing; {}", fix);
        return problem("", "unknown role \"{}\"; {}", printable(word), fix);
    }

    Checked read_setting(string_view word) {
        auto decoded = decode_word(word, buffer_);
        if (!decoded)
            return problem(word.substr(0, word.find('=')), "\"{}\" {}", printable(word),
                           decoded.error());
        size_t equals = decoded->find('=');
        if (equals == string_view::npos)
            return problem("", "\"{}\" is not key=value; put no spaces around \"=\"{}",
                           printable(*decoded),
                           module_.is_workload() ? ", and \"--\" before the command line" : "");

        string_view name = decoded->substr(0, equals), value = decoded->substr(equals + 1);
        for (const Key& key : keys()) {
            auto number = key.is_for(module_.role) ? match(key.name, name) : std::nullopt;
            if (!number)
                continue;
            if (std::exchange(seen_[&key - keys().data()][*number], true))
                return problem(name, "{} is given twice; remove one", name);
            if (value.empty())
                return problem(name, "{} is empty; give it a value", name);
            return key.read(module_, name, key.is_kept ? word.substr(word.find('=') + 1) : value);
        }
        return unknown_key(module_.role, name);
    }

    Checked read_command_line() {
        module_.command_line = std::exchange(words_, Words("")).rest();
        if (!module_.is_vm() && !module_.is_workload())
            return problem(
                "--", "only a guest, a component or a driver with a kernel has a command line; "
                      "remove \"--\" and what follows");
        auto decoded = decode_command_line(Words(module_.command_line), buffer_);
        if (!decoded && decoded.error() == WordError::too_long)
            return problem("--", "the command line is too long; shorten it to {} bytes",
                           max_command_line);
        if (!decoded)
            return problem("--", "the command line {}", decoded.error());
        return {};
    }

    Module& module_;
    Words words_;
    bool seen_[max_keys][10] = {};
    char buffer_[max_command_line];
};

/// Keeps a module's first problem, and says in it whose it is.
void record(Module& module, const Checked& outcome) {
    if (outcome || module.problem)
        return;
    decltype(Problem::message) message;
    if (!module.kind().empty() && !module.name.view().empty())
        message.append("{} \"{}\": ", module.kind(), printable(module.name));
    message.append("{}", outcome.error().message);
    module.problem = {outcome.error().key, message};
}

}  // namespace

void ModuleList::add(u64 size, string_view line) {
    if (modules_.size() == max_modules) {
        overflow_ = problem("",
                            "this module and all after it are too many; use at most {}, by "
                            "letting guests share files or trust fewer programs",
                            max_modules);
        return;
    }
    modules_ = room_.first(modules_.size() + 1);
    Module& module = *std::construct_at(&modules_.back());
    module.size = size;
    module.role = modules_.size() == 1 ? Role::root : Role::none;
    record(module, LineReader(module, line).read());
}

void ModuleList::finish() {
    for (size_t index = 1; index < modules_.size(); ++index)
        record(modules_[index], check_unique(index));
    for (Module& module : modules_) {
        if (module.is_vm())
            record(module, find_files(module));
    }
    for (size_t index = 1; index < modules_.size(); ++index)
        record(modules_[index], check_functions(modules(), index));
    for (size_t index = 1; index < modules_.size(); ++index)
        record(modules_[index], check_disks(index));
    for (auto [role, plan] : {std::pair(Role::network, &plan_network),
                              {Role::trusted, &plan_program},
                              {Role::guest, &plan_trust},
                              {Role::guest, &plan_nics},
                              {Role::network, &plan_addresses}}) {
        for (size_t index = 1; index < modules_.size(); ++index) {
            if (modules_[index].role == role && !modules_[index].problem)
                record(modules_[index], plan(modules_, index));
        }
    }
    unknown_attach_ = check_attach();
    if (!find(Role::screen))
        missing_serial_ = check_present(Role::serial, "serial");
    missing_console_ = check_present(Role::console, "console");
    if (!modules_.empty() && std::ranges::none_of(modules(), &Module::is_workload))
        record(modules_[0], problem("", "there is no guest; add a line like "
                                        "\"module2 /cairn/vmm guest name=NAME kernel=FILE\""));
}

size_t ModuleList::find(Role role) const {
    for (size_t index = 1; index < modules_.size(); ++index) {
        if (modules_[index].role == role && !modules_[index].problem)
            return index;
    }
    return 0;
}

Checked ModuleList::check_unique(size_t index) const {
    const Module& module = modules_[index];
    if (module.role == Role::trusted)  // Several guests may trust one program.
        return {};
    size_t peers = 0;
    for (size_t earlier = 1; earlier < index; ++earlier) {
        const Module& other = modules_[earlier];
        bool both_run = (other.is_workload() || other.role == Role::driver) &&
                        (module.is_workload() || module.role == Role::driver);
        if ((other.role != module.role && !both_run) || other.problem)
            continue;
        if (module.role == Role::serial || module.role == Role::screen ||
            module.role == Role::console || module.role == Role::blksvc)
            return problem("", "module {} already has this role; remove one of the two", earlier);
        if (other.name.view() == module.name.view())
            return problem("name", "module {} already has this name; rename one of the two",
                           earlier);
        if (other.manages && module.manages)
            return problem("manage",
                           "guest \"{}\" already manages the system; set manage for one "
                           "guest only",
                           other.name);
        peers += other.is_workload();
    }
    if (module.is_workload() && peers == max_guests)
        return problem("", "there are too many guests; use at most {}, components included",
                       max_guests);
    return {};
}

Checked ModuleList::find_files(Module& guest) const {
    if (!guest.boots_from_disk)
        guest.kernel = TRY(find_file("kernel", guest.kernel_name));
    if (!guest.initrd_name.view().empty())
        guest.initrd = TRY(find_file("initrd", guest.initrd_name));
    for (size_t number = 0; number < guest.disk_count; ++number) {
        if (Module::Disk& disk = guest.disks[number]; disk.is_image)
            disk.file = TRY(find_file(Text<16>("disk{}.image", number), disk.name));
    }
    return {};
}

Checked ModuleList::check_disks(size_t index) const {
    const Module& guest = modules_[index];
    if (guest.disk_count && !find(Role::blksvc))
        return problem("disk0", "it has disks, but there is no blksvc module; add \"module2 "
                                "/cairn/blksvc blksvc\"");
    if (guest.is_driver_vm() && guest.serves == Protocol::block && !find(Role::blksvc))
        return problem("serves", "it serves disks, but no guest has one; give a guest one of its "
                                 "partitions, or remove it");
    if (!guest.disk_count)
        return {};
    TRY(check_direct_disks(modules(), guest));
    auto writes = [](const Module::Disk& disk) { return !disk.is_image && !disk.read_only; };
    size_t total = 0;
    for (const Module& other : modules().first(index + 1)) {
        for (const Module::Disk& first :
             std::span(other.disks, other.problem ? 0 : other.disk_count)) {
            ++total;
            for (size_t number = 0; number < guest.disk_count; ++number) {
                const Module::Disk& second = guest.disks[number];
                if (&first < &second && writes(first) && writes(second) &&
                    first.name.view() == second.name.view())
                    return problem(Text<16>("disk{}.partition", number),
                                   "guest \"{}\" already writes to partition \"{}\"; set read_only "
                                   "for one of the two",
                                   other.name, printable(first.name));
            }
        }
    }
    if (total > max_disks)
        return problem("disk0", "the system has too many disks; use at most {}", max_disks);
    return {};
}

std::optional<Problem> ModuleList::check_attach() const {
    string_view name = room_[find(Role::console)].name;
    auto has_name = [&](const Module& module) {
        return module.is_workload() && module.name.view() == name;
    };
    if (name.empty() || std::ranges::any_of(modules(), has_name))
        return std::nullopt;
    return bad_value("attach", name, "names no guest; write a guest's name, or remove the key");
}

Result<size_t, Problem> ModuleList::find_file(string_view key, string_view name) const {
    size_t refused = 0;
    for (size_t index = 1; index < modules_.size(); ++index) {
        if (modules_[index].role != Role::file || modules_[index].name.view() != name)
            continue;
        if (!modules_[index].problem)
            return index;
        refused = index;
    }
    if (refused)
        return problem(key, "{} \"{}\" is module {}, which is refused; mend that", key,
                       printable(name), refused);
    return problem(key, "{} \"{}\" names no file; add \"module2 --nounzip PATH file name={}\"", key,
                   printable(name), printable(name));
}

std::optional<Problem> ModuleList::check_present(Role role, string_view name) const {
    if (std::ranges::count(modules(), role, &Module::role) != 0)
        return std::nullopt;
    return problem("", "there is no {} module; add \"module2 /cairn/{} {}\"", name, name, name);
}

}  // namespace cairn::root
