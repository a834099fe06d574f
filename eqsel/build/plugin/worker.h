// Ask a Python process a question. Its side is eqsel/build/worker.py.
//
// Nothing goes through a file. A message is its length in decimal, a newline, and its bytes.

#pragma once

#include "excerpt.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/MemoryBuffer.h"

#include <csignal>
#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

namespace eqsel {

inline std::string digestOf(ArrayRef<StringRef> Parts) {
  BLAKE3 Hash;
  for (const StringRef Part : Parts) {
    Hash.update(utostr(Part.size()) + " ");
    Hash.update(Part);
  }
  return toHex(Hash.final<20>(), true);
}

/// Empty if it cannot be read.
inline std::string contentOf(const Twine &Path) {
  auto File = MemoryBuffer::getFileAsStream(Path);
  return File ? (*File)->getBuffer().str() : "";
}

/// Equal for two processes only if a worker that either started would behave alike for the other.
inline std::string surroundings(const std::string &Folder) {
  std::string Seen = Folder + contentOf("/proc/self/limits") + contentOf("/proc/self/cgroup");
  const std::string Status = contentOf("/proc/self/status");
  for (const StringRef Line : split(Status, '\n'))
    for (const char *Field : {"Umask", "Uid", "Gid", "Groups", "Seccomp", "Cpus_allowed"})
      if (Line.starts_with(Field))
        Seen += Line;
  for (const char *Path : {Folder.c_str(), "/", "/proc/self/ns/mnt", "/proc/self/ns/pid"})
    if (struct stat Found; stat(Path, &Found) == 0)
      Seen += utostr(Found.st_dev) + ":" + utostr(Found.st_ino) + " ";
  return digestOf({Seen, itostr(getpriority(PRIO_PROCESS, 0))});
}

class Worker {
public:
  Worker() = default;
  Worker(const Worker &) = delete;
  Worker &operator=(const Worker &) = delete;

  ~Worker() {
    hangUp();
    if (Child)
      waitpid(Child, nullptr, Lingers ? WNOHANG : 0);
  }

  /// Take an idle worker, or else start `Command`.
  Error reach(const std::string &Folder, std::vector<std::string> Command) {
    Lingers = !isSet("EQSEL_NO_SERVER") && !isSet("EQSEL_DEBUG");
    const std::string Address = Lingers ? "eqsel-" + surroundings(Folder) : "";
    for (unsigned Slot = 0; Lingers && Slot < Slots; ++Slot)
      if (connectTo(Address + "-" + utostr(Slot)))
        return Error::success();
    Command.insert(Command.end(), {Folder, Address, utostr(Slots)});
    return start(Command);
  }

  Expected<std::string> ask(StringRef Question, unsigned Seconds) {
    waitAtMost(Seconds);
    std::string Answer;
    if (sendAll(utostr(Question.size()) + "\n") && sendAll(Question))
      receiveToEnd(Answer);
    const auto [Header, Body] = StringRef(Answer).split('\n');
    if (Header != utostr(Body.size()))
      return failure(TimedOut ? "its worker stopped answering" : "its worker died");
    return Body.str();
  }

private:
  static constexpr unsigned Slots = 256, SecondsToGreet = 5, SecondsToStart = 300;
  static constexpr char Greeting = '\0'; // no message of Python's own starts with it

  int Socket = -1;
  pid_t Child = 0;
  bool Lingers = false, TimedOut = false;

  static bool isSet(const char *Variable) {
    const char *Value = getenv(Variable);
    return Value && *Value;
  }

  void hangUp() {
    if (Socket >= 0)
      close(std::exchange(Socket, -1));
  }

  void waitAtMost(unsigned Seconds) const {
    const timeval Limit{Seconds, 0};
    for (const int Option : {SO_RCVTIMEO, SO_SNDTIMEO})
      setsockopt(Socket, SOL_SOCKET, Option, &Limit, sizeof Limit);
  }

  /// The name is abstract, so any user could hold it. A busy worker holds none.
  bool connectTo(const std::string &Name) {
    sockaddr_un Address{AF_UNIX, {}};
    const auto Size = offsetof(sockaddr_un, sun_path) + 1 +
                      Name.copy(Address.sun_path + 1, sizeof Address.sun_path - 1);
    Socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    waitAtMost(SecondsToGreet);
    ucred Peer{};
    socklen_t PeerSize = sizeof Peer;
    if (connect(Socket, reinterpret_cast<sockaddr *>(&Address), Size) == 0 &&
        getsockopt(Socket, SOL_SOCKET, SO_PEERCRED, &Peer, &PeerSize) == 0 &&
        Peer.uid == geteuid() && firstByte() == std::string(1, Greeting))
      return true;
    hangUp();
    return false;
  }

  /// The socket is also its standard error until it greets, so a failure to start can be quoted.
  Error start(std::vector<std::string> &Command) {
    int Ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, Ends))
      return failure("cannot start its worker: " + sys::StrError());
    Socket = Ends[0];
    SmallVector<char *> Words;
    for (std::string &Word : Command)
      Words.push_back(Word.data());
    Words.push_back(nullptr);
    posix_spawn_file_actions_t Files;
    posix_spawn_file_actions_init(&Files);
    for (int Stream = 0; Stream < (isSet("EQSEL_DEBUG") ? 2 : 3); ++Stream)
      posix_spawn_file_actions_adddup2(&Files, Ends[1], Stream);
    posix_spawnattr_t Setup;
    posix_spawnattr_init(&Setup);
    posix_spawnattr_setflags(&Setup, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    const int Code = posix_spawn(&Child, Words[0], &Files, &Setup, Words.data(), environ);
    posix_spawnattr_destroy(&Setup);
    posix_spawn_file_actions_destroy(&Files);
    close(Ends[1]);
    if (Code)
      return failure("cannot start " + Command[0] + ": " + sys::StrError(Code));
    waitAtMost(SecondsToStart);
    std::string Said;
    for (std::string Next; !(Next = firstByte()).empty(); Said += Next)
      if (Next[0] == Greeting)
        return Error::success();
    const StringRef Lines = StringRef(Said).trim();
    return failure("its worker did not start: " + Lines.substr(Lines.rfind('\n') + 1));
  }

  std::string firstByte() const {
    char Byte = 0;
    return std::string(sys::RetryAfterSignal(-1, recv, Socket, &Byte, 1, 0) == 1, Byte);
  }

  bool sendAll(StringRef Data) const {
    while (!Data.empty()) {
      const auto Sent =
          sys::RetryAfterSignal(-1, send, Socket, Data.data(), Data.size(), MSG_NOSIGNAL);
      if (Sent < 0)
        return false;
      Data = Data.drop_front(Sent);
    }
    return true;
  }

  void receiveToEnd(std::string &Data) {
    std::vector<char> Part(1 << 16);
    ssize_t Size = 0;
    while ((Size = sys::RetryAfterSignal(-1, recv, Socket, Part.data(), Part.size(), 0)) > 0)
      Data.append(Part.data(), Size);
    TimedOut = Size < 0 && errno == EAGAIN;
  }
};

} // namespace eqsel
