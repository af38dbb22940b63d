/* Loads the library at run time, saves a symbol under a name in UTF-8 that it holds open, and tries to unload the
 * library. Exits with the step that failed. */
#include <stdio.h>
#include <windows.h>

#define FIND(name, ...) ((int (*)(__VA_ARGS__))(void (*)(void))GetProcAddress(library, name))

int main(void) {
  void *symbol;
  HMODULE library = LoadLibraryW(L"libmxnet.dll");
  if (library == NULL) return 1;
  if (FIND("MXSymbolCreateVariable", const char *, void **)("data", &symbol) != 0) return 2;
  FILE *held = _wfopen(L"größe-数据.json", L"wb");
  if (held == NULL || FIND("MXSymbolSaveToFile", void *, const char *)(symbol, "größe-数据.json") != 0) return 3;
  if (FIND("MXSetProfilerState", int)(1) != 0) return 4;
  /* Its threads may still run, so it must stay. */
  FreeLibrary(library);
  return GetModuleHandleW(L"libmxnet.dll") == library ? 0 : 5;
}
