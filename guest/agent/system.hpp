// Linux's descriptors and its small text files, with errors as drivers have them.
#pragma once

#include "guest/agent/file.hpp"
#include "lib/log.hpp"
#include "lib/platform.hpp"
#include <cerrno>
#include <cstring>
#include <string>
#include <unistd.h>
#include <vector>

namespace cairn::agent {

/// The agent's Environment counts nanoseconds.
inline constexpr u64 clock_hz = 1'000'000'000;

/// The result of a system call that the agent cannot do without.
template <typename T>
Outcome<T> checked(T result, std::string_view action, std::string_view object = "") {
    if (result != T(-1))
        return result;
    log("cannot {}{}{}: {}", action, object.empty() ? "" : " ", object, strerror(errno));
    return Ending::failed;
}

Outcome<File> open_file(const std::string& path, int flags);

/// Without white space at the end. Empty if the file cannot be read.
std::string read_text(const std::string& path);

/// The number that a file starts with, as C writes one, or 0.
u64 read_number(const std::string& path);

Outcome<> write_text(const std::string& path, std::string_view text);

/// In alphabetical order, and without hidden ones.
std::vector<std::string> names_in(const std::string& folder);

/// Where the links in a path lead. Empty if nothing is there.
std::string resolved(const std::string& path);

}  // namespace cairn::agent
