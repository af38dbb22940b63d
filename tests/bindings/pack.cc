// pack LIST RECORDS: packs the files that a list names as records, with the classes of dmlc that R's im2rec uses, and
// prints what each step gives. It mixes MXNet's C++ headers with the C headers, as R's package does.
#include <dmlc/io.h>
#include <dmlc/memory_io.h>
#include <dmlc/recordio.h>
#include <mxnet/c_api.h>
#include <nnvm/c_api.h>

#include <iostream>
#include <memory>
#include <string>

namespace {

using Split = std::unique_ptr<dmlc::InputSplit>;
using Stream = std::unique_ptr<dmlc::Stream>;

std::string contents(const std::string &path) {
  Stream file(dmlc::Stream::Create(path.c_str(), "r"));
  std::string bytes;
  char piece[7];
  while (size_t size = file->Read(piece, sizeof piece)) bytes.append(piece, size);
  return bytes;
}

void pack(const char *list, const char *records) {
  Split lines(dmlc::InputSplit::Create(list, 0, 1, "text"));
  Stream file(dmlc::Stream::Create(records, "w"));
  dmlc::RecordIOWriter writer(file.get());
  for (dmlc::InputSplit::Blob line; lines->NextRecord(&line);) {
    std::string name = static_cast<char *>(line.dptr);
    writer.WriteRecord(contents(name.substr(0, name.find_first_of("\r\n"))));
    std::cout << "wrote to " << writer.Tell() << ", split " << writer.except_counter() << " times\n";
  }
}

// The sizes of the records, or the lengths of the lines, that each part gets.
void show_parts(const char *path, const std::string &kind) {
  for (unsigned parts = 1; parts <= 9; parts++) {
    std::cout << kind;
    for (unsigned part = 0; part < parts; part++) {
      Split split(dmlc::InputSplit::Create(path, part, parts, kind.c_str()));
      std::cout << " |";
      for (dmlc::InputSplit::Blob blob; split->NextRecord(&blob);) {
        std::cout << ' ' << (kind == "text" ? std::strcspn(static_cast<char *>(blob.dptr), "\r\n") : blob.size);
      }
    }
    std::cout << '\n';
  }
}

void show_restart(const char *records) {
  Split split(dmlc::InputSplit::Create(records, 0, 1, "recordio"));
  dmlc::InputSplit::Blob blob;
  while (split->NextChunk(&blob)) {
  }
  split->BeforeFirst();
  std::cout << split->GetTotalSize() << " bytes, again: " << split->NextRecord(&blob);
  std::cout << ' ' << blob.size << '\n';
}

void show_streams(const char *records) {
  std::string bytes;
  dmlc::MemoryStringStream own(&bytes);
  dmlc::RecordIOWriter(&own).WriteRecord("in memory");
  Stream(dmlc::Stream::Create(records, "a"))->Write(bytes.data(), bytes.size());

  Stream file(dmlc::Stream::Create(records, "r"));
  dmlc::SeekStream &seekable = dynamic_cast<dmlc::SeekStream &>(*file);
  char word[7] = "";
  seekable.Seek(contents(records).size() - 9);
  file->Read(word, 6);
  std::cout << word << " ends at " << seekable.Tell() << '\n';
}

void show_failures() {
  std::cout << "null: " << (dmlc::Stream::Create("missing.jpg", "r", true) == nullptr) << '\n';
  try {
    dmlc::Stream::Create("missing.jpg", "r");
  } catch (const dmlc::Error &error) {
    std::cout << "named: " << (std::string(error.what()).find("missing.jpg") != std::string::npos) << '\n';
  }
  try {
    dmlc::InputSplit::Create("missing.lst", 0, 1, "text");
  } catch (const std::exception &) {
    std::cout << "caught\n";
  }
}

}  // namespace

int main(int, char **argv) {
  pack(argv[1], argv[2]);
  show_parts(argv[1], "text");
  show_parts(argv[2], "recordio");
  show_restart(argv[2]);
  show_streams(argv[2]);
  show_failures();
  return MXNDArrayWaitAll();
}
