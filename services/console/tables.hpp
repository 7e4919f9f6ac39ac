// What `list`, `stats` and `devices` print, row by row. docs/managing.md describes the fields.
#pragma once

#include "lib/format.hpp"
#include "services/console/context.hpp"

namespace cairn::console {

/// Holds the longest row: 64 CPUs, and every number at its largest.
inline constexpr size_t max_answer_line = 1400;
using AnswerText = Text<max_answer_line>;

struct Table {
    bool is_json = false, has_usage = false;
    size_t name_width = 0;

    struct Row {
        u32 component;
        std::string_view name;
        const ComponentStatus& status;
        const SystemStatus::Summary& summary;
        bool is_guest, has_vmm, is_last;
    };

    AnswerText head() const;
    AnswerText row(const Row& row) const;

    /// Empty if the table has none.
    AnswerText foot(const SystemStatus::Summary& summary) const;
};

/// Gives nothing after the last line.
std::optional<AnswerText> device_line(const Context& context, u64 position, const Table& table);

}  // namespace cairn::console
