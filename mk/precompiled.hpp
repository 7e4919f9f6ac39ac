// Parsed once for each flavour, which halves the time of the build and of clang-tidy. The SDK does
// without it, so its example finds an #include that is missing in include/ or lib/.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <expected>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#if __STDC_HOSTED__
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <string>
#include <vector>
#endif
