// Reads and checks the module list (docs/module-list.md). `cairn check` runs this on the host.
#pragma once

#include "root/keys.hpp"

namespace cairn::root {

inline constexpr size_t max_modules = 1024;

class ModuleList {
public:
    /// `room` holds one for each module, or `max_modules`, and at least root's.
    explicit ModuleList(std::span<Module> room) : room_(room) {}

    /// Adds the next module, starting with root. `line` must outlive the list.
    void add(u64 size, std::string_view line);

    /// Checks the lines against each other, after the last `add`.
    void finish();

    std::span<const Module> modules() const { return modules_; }

    /// The number of the first usable module with this role, or 0.
    size_t find(Role role) const;

    /// Calls `visit(module number, Problem)`.
    void for_each_problem(auto visit) const {
        for (const auto& problem : {missing_serial_, missing_console_}) {
            if (problem)
                visit(size_t{0}, *problem);
        }
        for (size_t index = 0; index < modules_.size(); ++index) {
            if (modules_[index].problem)
                visit(index, *modules_[index].problem);
        }
        if (unknown_attach_)
            visit(find(Role::console), *unknown_attach_);
        if (overflow_)
            visit(max_modules, *overflow_);
    }

private:
    Checked check_unique(size_t index) const;
    Checked find_files(Module& guest) const;
    Checked check_disks(size_t index) const;
    std::optional<Problem> check_attach() const;
    Result<size_t, Problem> find_file(std::string_view key, std::string_view name) const;
    std::optional<Problem> check_present(Role role, std::string_view name) const;

    std::span<Module> room_, modules_;
    std::optional<Problem> missing_serial_, missing_console_, overflow_;
    std::optional<Problem> unknown_attach_;  ///< Kept apart, because the console can still run.
};

}  // namespace cairn::root
