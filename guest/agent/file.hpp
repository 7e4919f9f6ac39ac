// A descriptor of Linux's that closes itself.
#pragma once

#include <unistd.h>
#include <utility>

namespace cairn::agent {

class File {
public:
    File() = default;
    explicit File(int descriptor) : descriptor_(descriptor) {}
    File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}

    File& operator=(File&& other) noexcept {
        std::swap(descriptor_, other.descriptor_);
        return *this;
    }

    ~File() {
        if (descriptor_ >= 0)
            close(descriptor_);
    }

    operator int() const { return descriptor_; }

private:
    int descriptor_ = -1;
};

}  // namespace cairn::agent
