#include "proc/jit_names.h"

#include <ctype.h>
#include <stdio.h>

#include "base/names.h"
#include "model/frames.h"

/* The length of the one that it starts with, or 0. The list ends with NULL. */
static size_t prefix_among(const char *text, const char *const *prefixes)
{
    while (*prefixes && !starts_with(text, *prefixes))
        prefixes++;
    return *prefixes ? strlen(*prefixes) : 0;
}

static struct jit_name as_written(const char *text, enum code_owner owner)
{
    struct jit_name name = {.owner = *text ? owner : CODE_UNNAMED};
    snprintf(name.text, sizeof(name.text), "%s", *text ? text : FRAME_GENERATED);
    return name;
}

/* Where a last ":NUMBER" begins; `end` if there is none. */
static const char *last_number(const char *start, const char *end)
{
    const char *at = end;
    while (at > start && isdigit((unsigned char)at[-1]))
        at--;
    return at < end && at > start && at[-1] == ':' ? at - 1 : end;
}

/* "TIERname PATH:LINE:COLUMN". Both the name and the path can hold spaces, and be empty. */
static struct jit_name javascript_name(const char *text)
{
    text += starts_with(text, "o*") || starts_with(text, "o+");
    text += strspn(text, "~^+*'");
    const char *place = strstr(text, " /"), *end = text + strlen(text);
    place = place ? place : strstr(text, " file:");
    place = place ? place : strrchr(text, ' ');
    if (!place)
        return as_written(text, CODE_OF_PROGRAM);
    int length = (int)min_i64(place - text, FRAME_NAME_MAX / 2);
    const char *column = last_number(++place, end);
    end = last_number(place, column) < column ? column : end;
    bool is_built_in = starts_with(place, "node:");
    const char *file = is_built_in ? NULL : strrchr(place, '/');
    file = file ? file + 1 : place;
    bool is_library = is_built_in || strstr(place, "/node_modules/");
    struct jit_name name = {.owner = is_library ? CODE_OF_LIBRARY : CODE_OF_PROGRAM};
    snprintf(name.text, sizeof(name.text), "%.*s (%.*s)", length ? length : FRAME_NAME_MAX,
             length ? text : "anonymous", (int)(end - file), file);
    return name;
}

struct jit_name v8_builtin_name(const char *text)
{
    static const char *const glue[] = {"Interpreter", "Baseline",   "CEntry", "JSEntry",
                                       "JSConstruct", "JSBuiltins", "JSRun",  "Call",
                                       "Construct",   "Adaptor",    NULL};
    if (starts_with(text, "InterpreterEntryTrampoline"))
        return as_written(FRAME_GENERATED, CODE_UNNAMED);
    bool is_glue = prefix_among(text, glue) || strstr(text, "Handler");
    return as_written(text, is_glue ? CODE_OF_GLUE : CODE_OF_LIBRARY);
}

struct jit_name java_method_name(const char *class, const char *method)
{
    static const char *const platform[] = {"java.", "javax.", "jdk.", "sun.", "com.sun.", NULL};
    const char *plain = strrchr(class, '.');
    struct jit_name name = {.owner =
                                prefix_among(class, platform) ? CODE_OF_LIBRARY : CODE_OF_PROGRAM};
    /* The classes that are made for lambdas have an address in their names. */
    if (strstr(class, "$$Lambda") || starts_with(class, "java.lang.invoke."))
        name.owner = CODE_OF_GLUE;
    snprintf(name.text, sizeof(name.text), "%.40s.%.38s", plain ? plain + 1 : class, method);
    return name;
}

/* "RESULT CLASS.METHOD(ARGUMENTS)", as jcmd writes it. */
static bool read_java_method(const char *text, struct jit_name *name)
{
    char class[512];
    const char *start = strchr(text, ' '), *end = strchr(text, '(');
    if (!start || !end || ++start > end || text[strlen(text) - 1] != ')')
        return false;
    snprintf(class, sizeof(class), "%.*s", (int)(end - start), start);
    char *dot = strrchr(class, '.');
    if (!dot || strpbrk(class, " :"))
        return false;
    *dot = '\0';
    *name = java_method_name(class, dot + 1);
    return true;
}

struct jit_name jit_name(const char *written)
{
    static const char *const functions[] = {
        "JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Script:", "Eval:", NULL};
    static const char *const glue[] = {"BytecodeHandler:", "Handler:", "Stub:",   "I2C/C2I ",
                                       "StubRoutines",     "vtable ",  "itable ", NULL};
    struct jit_name name;
    size_t skipped = prefix_among(written, functions);
    if (skipped)
        return javascript_name(written + skipped);
    if (starts_with(written, "Builtin:"))
        return v8_builtin_name(written + strlen("Builtin:"));
    /* What follows is its pattern, which the program may have made from a request. */
    if (starts_with(written, "RegExp:") || starts_with(written, "RegExp."))
        return as_written("RegExp", CODE_OF_LIBRARY);
    if (read_java_method(written, &name))
        return name;
    if (strcmp(written, "Interpreter") == 0)
        return as_written(FRAME_GENERATED, CODE_UNNAMED);
    return as_written(written, prefix_among(written, glue) ? CODE_OF_GLUE : CODE_OF_PROGRAM);
}

void frame_set_name(struct stack_frame *frame, struct jit_name name)
{
    memcpy(frame->name, name.text, sizeof(frame->name));
    frame->owner = name.owner;
}

size_t jit_frames_tidy(struct stack_frame *frames, size_t count)
{
    size_t kept = 0, own = 0;
    for (size_t i = 0; i < count; i++)
        if (frames[i].owner != CODE_OF_GLUE &&
            !(kept && frames[i].owner == CODE_UNNAMED && frames[kept - 1].owner == CODE_UNNAMED))
            frames[kept++] = frames[i];
    while (own < kept && frames[own].owner != CODE_OF_PROGRAM && frames[own].owner != CODE_UNNAMED)
        own++;
    for (size_t i = 0; i < kept && own < kept && frames[own].owner == CODE_OF_PROGRAM; i++) {
        frames[i].in_libc = i < own;
        frames[i].in_library = i > own && frames[i].owner != CODE_OF_PROGRAM;
    }
    return kept;
}
