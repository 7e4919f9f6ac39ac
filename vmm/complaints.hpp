// What a device says about the errors of its driver, or of a service.
#pragma once

#include "lib/log.hpp"
#include "lib/power_of_two.hpp"

namespace cairn::vmm {

/// Logs the first few complaints, and then ever fewer.
class Complaints {
public:
    /// `name` starts each line.
    explicit Complaints(std::string_view name) : name_("{}", name) {}

    template <typename... Arguments>
    [[gnu::cold, gnu::noinline]] void operator()(Format<sizeof...(Arguments)> format,
                                                 const Arguments&... arguments) {
        if (++count_ <= unabridged)
            log("{}: {}", name_.view(), Text<max_log_line>(format, arguments...).view());
        else if (is_power_of_two(count_))
            log("{}: {} ({} errors so far)", name_.view(),
                Text<max_log_line>(format, arguments...).view(), count_);
    }

private:
    static constexpr u64 unabridged = 10;

    u64 count_ = 0;
    Text<16> name_;
};

}  // namespace cairn::vmm
