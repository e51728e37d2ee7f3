// Says whether all that a kernel read from Python is as it was. It runs before every call, which
// in Python would cost much of a run. guard.py fills these tables, and hands over the functions
// of Python's C API, so that neither its headers nor its library are needed.

using Object = void*;
using Visit = int (*)(Object, void*);
using Word = unsigned long long;

// A dict's version changes whenever the dict does. Without one, the place is always looked at.
struct Version {
    const Word* now;
    Word seen;
    bool is_new() { return !now || *now != seen; }
    void accept() { if (now) seen = *now; }
};
struct Entry { Version version; Object dict, key, value; };  // the value is null if the key is absent
struct Contents { Version version; int (*traverse)(Object, Visit, void*); Object container, *items; long count; };
struct Watched { const Word* now; Word before; };
struct Bytes { const void *now, *before; unsigned long size; };

struct Guard {
    Object (*dict_item)(Object, Object);
    Entry *entries, *entries_end;
    Contents *contents, *contents_end;
    Watched *words, *words_end;
    Bytes *bytes, *bytes_end;
};

struct Cursor { Object *next, *end; };

static int differs(Object item, void* state) {
    Cursor* cursor = static_cast<Cursor*>(state);
    return cursor->next == cursor->end || *cursor->next++ != item;
}

extern "C" bool holds(const Guard* guard) {
    for (Entry* e = guard->entries; e != guard->entries_end; e->version.accept(), e++)
        if (e->version.is_new() && guard->dict_item(e->dict, e->key) != e->value) return false;
    for (Contents* c = guard->contents; c != guard->contents_end; c->version.accept(), c++) {
        if (!c->version.is_new()) continue;
        Cursor cursor = {c->items, c->items + c->count};
        if (c->traverse(c->container, differs, &cursor) || cursor.next != cursor.end) return false;
    }
    // In order: a pointer is compared before what it leads to, which may have been freed.
    for (Watched* w = guard->words; w != guard->words_end; w++)
        if (*w->now != w->before) return false;
    for (Bytes* b = guard->bytes; b != guard->bytes_end; b++)
        if (__builtin_memcmp(b->now, b->before, b->size)) return false;
    return true;
}
