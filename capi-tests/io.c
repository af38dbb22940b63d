#include "suite.h"

static const char MAGIC_INSIDE[] = "abcd\x0a\x23\xd7\xcexyz";

CASE(records_are_read_as_they_were_written) {
  const char *path = temporary_file(), *record;
  RecordIOHandle writer, reader;
  size_t second, position, size;
  OK(MXRecordIOWriterCreate(path, &writer));
  OK(MXRecordIOWriterWriteRecord(writer, "first", 5));
  OK(MXRecordIOWriterTell(writer, &second));
  CHECK(second == 16);
  OK(MXRecordIOWriterWriteRecord(writer, MAGIC_INSIDE, sizeof MAGIC_INSIDE));
  OK(MXRecordIOWriterFree(writer));

  OK(MXRecordIOReaderCreate(path, &reader));
  OK(MXRecordIOReaderSeek(reader, second));
  OK(MXRecordIOReaderReadRecord(reader, &record, &size));
  CHECK(size == sizeof MAGIC_INSIDE && memcmp(record, MAGIC_INSIDE, size) == 0);
  OK(MXRecordIOReaderSeek(reader, 0));
  OK(MXRecordIOReaderReadRecord(reader, &record, &size));
  OK(MXRecordIOReaderTell(reader, &position));
  CHECK(size == 5 && position == second);
  OK(MXRecordIOReaderReadRecord(reader, &record, &size));
  OK(MXRecordIOReaderReadRecord(reader, &record, &size));
  CHECK(record == NULL && size == 0);
  OK(MXRecordIOReaderFree(reader));
}

#ifdef __linux__
BETTER(a_full_disk_fails_the_write_of_a_record) {
  RecordIOHandle writer;
  OK(MXRecordIOWriterCreate("/dev/full", &writer));
  FAILS(MXRecordIOWriterWriteRecord(writer, "x", 1), "No space");
  FAILS(MXRecordIOReaderSeek(writer, 0), "wrong kind");
  OK(MXRecordIOWriterFree(writer));
}
#endif

#ifdef _WIN32
BETTER(a_standard_stream_is_refused_where_it_is_no_file) {
  RecordIOHandle writer;
  FAILS(MXRecordIOWriterCreate("stdout", &writer), "this system has no file for stdout");
}

CASE(a_device_is_written_directly) {
  RecordIOHandle writer;
  OK(MXSymbolSaveToFile(dense_network(), "NUL"));
  OK(MXRecordIOWriterCreate("NUL", &writer));
  OK(MXRecordIOWriterWriteRecord(writer, "record", 6));
  OK(MXRecordIOWriterFree(writer));
}
#endif

CASE(a_handle_that_is_open_sees_what_is_saved_over_its_file) {
  const char *path = temporary_file();
  char first;
  FILE *held = fopen(path, "rb");
  OK(MXSymbolSaveToFile(dense_network(), path));
  CHECK(held != NULL && fread(&first, 1, 1, held) == 1 && first == '{' && fclose(held) == 0);
}

/* Writes the text to the file first, unless it is NULL. */
static DataIterHandle pairs_from_file(const char *path, const char *text) {
  const char *name = "", *summary, **names, **types, **descriptions;
  DataIterCreator *kinds;
  DataIterHandle iterator;
  uint32_t left, count;
  if (text != NULL) {
    FILE *file = fopen(path, "w");
    CHECK(file != NULL && fputs(text, file) >= 0 && fclose(file) == 0);
  }
  OK(MXListDataIters(&left, &kinds));
  while (left > 0 && strcmp(name, "CSVIter") != 0) {
    OK(MXDataIterGetIterInfo(kinds[--left], &name, &summary, &count, &names, &types, &descriptions));
  }
  OK(MXDataIterCreateIter(kinds[left], 3, TEXTS("data_csv", "data_shape", "batch_size"), TEXTS(path, "(2,)", "2"),
                          &iterator));
  return iterator;
}

static DataIterHandle pairs_from_csv(const char *text) { return pairs_from_file(temporary_file(), text); }

/* Apple's file systems refuse such a name. */
#ifndef __APPLE__
CASE(a_data_files_name_need_not_be_utf8) {
  char path[MOST_PATH_BYTES];
  NDArrayHandle data;
  int has_batch;
  snprintf(path, sizeof path, "%s-caf\xe9", temporary_file());
  DataIterHandle iterator = pairs_from_file(path, "1,2\n3,4\n");
  OK(MXDataIterNext(iterator, &has_batch) || MXDataIterGetData(iterator, &data) || remove(path));
  HOLDS(data, 1, 2, 3, 4);
}
#endif

CASE(a_batchs_indices_belong_to_its_iterator) {
  const char *path = temporary_file();
  DataIterHandle first = pairs_from_file(path, "1,2\n3,4\n5,6\n7,8\n"), second = pairs_from_file(path, NULL);
  uint64_t *index, *other, count;
  int has_batch;
  OK(MXDataIterNext(first, &has_batch) || MXDataIterGetIndex(first, &index, &count));
  OK(MXDataIterNext(second, &has_batch) || MXDataIterNext(second, &has_batch));
  for (int i = 0; i < 9; i++) OK(MXDataIterGetIndex(second, &other, &count));
  CHECK(index[0] == 0 && index[1] == 1 && other[0] == 2);
}

CASE(the_last_batch_is_filled_from_the_next_epoch) {
  DataIterHandle iterator = pairs_from_csv("1,2\n3,4\n5,6\n");
  NDArrayHandle data, label;
  uint64_t *index, count;
  int has_batch, pad;
  OK(MXDataIterNext(iterator, &has_batch));
  OK(MXDataIterNext(iterator, &has_batch));
  OK(MXDataIterGetData(iterator, &data));
  OK(MXDataIterGetLabel(iterator, &label));
  OK(MXDataIterGetPadNum(iterator, &pad));
  OK(MXDataIterGetIndex(iterator, &index, &count));
  CHECK(has_batch == 1 && pad == 1 && count == 2 && index[0] == 2 && index[1] == 0);
  HOLDS(data, 5, 6, 1, 2);
  HAS_SHAPE(label, 2);
  OK(MXDataIterNext(iterator, &has_batch));
  CHECK(has_batch == 0);
  OK(MXDataIterBeforeFirst(iterator));
  OK(MXDataIterNext(iterator, &has_batch));
  OK(MXDataIterGetData(iterator, &data));
  HOLDS(data, 3, 4, 5, 6);
  OK(MXDataIterFree(iterator));
}

BETTER(an_iterator_names_its_misuse_and_bad_rows) {
  DataIterHandle iterator = pairs_from_csv("1,2\n3,NA\n");
  NDArrayHandle data = NULL;
  int has_batch;
  FAILS(MXDataIterGetData(iterator, &data), "MXDataIterNext");
  FAILS(MXDataIterNext(iterator, &has_batch), "line 2");
  OK(MXDataIterFree(iterator));
  FAILS(MXDataIterNext(iterator, &has_batch), "freed");
}
