// A module list from lines of text.
#pragma once

#include "root/module_list.hpp"

#include <doctest/doctest.h>
#include <string>
#include <vector>

using namespace cairn;
using namespace cairn::root;

using Lines = std::vector<std::string>;

/// Modules 0 to 4 are a whole system, unless the caller gives another start.
struct System {
    explicit System(const Lines& more, Lines start = {"", "serial", "console", "file name=k",
                                                      "guest name=good kernel=k"})
        : lines(std::move(start)) {
        lines.insert(lines.end(), more.begin(), more.end());
        room.resize(std::min(lines.size(), max_modules));
        list.emplace(room);
        for (const std::string& line : lines)
            list->add(line.ends_with("name=empty") ? 0 : 256, line);
        list->finish();
        list->for_each_problem([&](size_t module, const Problem& problem) {
            problems += Text<500>("{}|{}|{}\n", module, problem.key, problem.message).view();
        });
    }

    const Module& last() const { return list->modules().back(); }

    Lines lines;
    std::vector<Module> room;
    std::optional<ModuleList> list;
    std::string problems;
};
