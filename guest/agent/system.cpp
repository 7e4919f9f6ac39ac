#include "guest/agent/system.hpp"

#include <climits>
#include <cstdlib>
#include <dirent.h>
#include <fcntl.h>

namespace cairn::agent {

Outcome<File> open_file(const std::string& path, int flags) {
    return File(TRY(checked(open(path.c_str(), flags), "open", path)));
}

std::string read_text(const std::string& path) {
    File file(open(path.c_str(), O_RDONLY));
    std::string text;
    char buffer[page_size];
    for (ssize_t size; file >= 0 && (size = read(file, buffer, sizeof(buffer))) > 0;)
        text.append(buffer, size);
    text.resize(text.find_last_not_of(" \n") + 1);
    return text;
}

u64 read_number(const std::string& path) {
    return strtoull(read_text(path).c_str(), nullptr, 0);
}

Outcome<> write_text(const std::string& path, std::string_view text) {
    File file = TRY(open_file(path, O_WRONLY));
    TRY(checked(write(file, text.data(), text.size()), "write", path));
    return {};
}

std::vector<std::string> names_in(const std::string& folder) {
    std::vector<std::string> names;
    if (DIR* listing = opendir(folder.c_str())) {
        while (const dirent* entry = readdir(listing))
            if (entry->d_name[0] != '.')
                names.emplace_back(entry->d_name);
        closedir(listing);
    }
    std::ranges::sort(names);
    return names;
}

std::string resolved(const std::string& path) {
    char real[PATH_MAX];
    return realpath(path.c_str(), real) ? real : "";
}

}  // namespace cairn::agent
