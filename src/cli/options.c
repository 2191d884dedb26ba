#include "cli/options.h"

#include <stdarg.h>
#include <string.h>

#include "base/os.h"
#include "outputs/terminal.h"
#include "outputs/text.h"

#define HELP_INDENT 30

void print_notice(const char *text)
{
    struct buffer line = {0};
    buffer_puts(&line, "whylate: ");
    put_plain(&line, text);
    buffer_puts(&line, "\n");
    os_write_all(fileno(stderr), line.data, line.size);
    buffer_free(&line);
}

int failure(const struct error *err)
{
    print_notice(err->text);
    return EXIT_FAILED;
}

int usage_error(const struct arguments *arguments, const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    print_notice(text);
    fprintf(stderr, "Try 'whylate %s%s--help'.\n", arguments ? arguments->command->name : "",
            arguments ? " " : "");
    return EXIT_USAGE;
}

static int print_help(const struct command *command, const struct option *options, size_t count)
{
    struct buffer text = {0};
    struct terminal terminal = {.out = &text};
    int rows;
    os_terminal_size(stdout, &terminal.columns, &rows);
    buffer_printf(&text, "Usage: whylate %s %s\n\n%s.\n\n", command->name, command->synopsis,
                  command->summary);
    for (size_t i = 0; i < count; i++) {
        const struct option *option = &options[i];
        char letter[5] = {'-', option->letter, ',', ' '}, lead[96];
        int length = snprintf(lead, sizeof(lead), "  %s--%s %s ", option->letter ? letter : "    ",
                              option->name, option->value_name ? option->value_name : "");
        if (length > HELP_INDENT) {
            buffer_printf(&text, "%s\n", lead);
            length = 0;
        }
        snprintf(lead + length, sizeof(lead) - (size_t)length, "%*s", HELP_INDENT - length, "");
        terminal_paragraph(&terminal, lead, option->help);
    }
    buffer_printf(&text, "%sExamples:\n%s", count ? "\n" : "", command->examples);
    int code = os_write_all(fileno(stdout), text.data, text.size);
    buffer_free(&text);
    if (code == 0 || code == -EPIPE)
        return EXIT_DONE;
    struct error err;
    error_set(&err, "cannot write the help: %s; send it elsewhere", strerror(-code));
    return failure(&err);
}

static int parse_choice(const struct option *option, const char *text, struct error *err)
{
    int index = 0;
    for (const char *word = option->value_name; *word; index++) {
        size_t length = strcspn(word, "|");
        if (length == strlen(text) && strncmp(word, text, length) == 0) {
            *(int *)option->target = index;
            return 0;
        }
        word += length + (word[length] == '|');
    }
    return fail(err, -EINVAL, "'%s' is not one of %s", text, option->value_name);
}

static int parse_number(const struct option *option, const char *text, struct error *err)
{
    int64_t value = 0;
    int code;
    if (option->type == OPTION_DURATION)
        code = parse_duration(text, SECOND, &value, err);
    else if (option->type == OPTION_SIZE)
        code = parse_size(text, &value, err);
    else if (option->type == OPTION_INTEGER && (!*text || text[strspn(text, "0123456789")]))
        code = fail(err, -EINVAL, "'%s' is not a whole number", text);
    else
        code = parse_count(text, &value, err);
    if (code)
        return code;
    if (value < option->min || value > option->max) {
        int64_t limit = value < option->min ? option->min : option->max;
        return fail(err, -ERANGE, "'%s' is out of range; the %s is %s%s", text,
                    value < option->min ? "least" : "most",
                    option->type == OPTION_DURATION ? format_duration(limit).text
                                                    : format_count((uint64_t)limit).text,
                    option->type == OPTION_SIZE ? (limit == 1 ? " byte" : " bytes") : "");
    }
    *(int64_t *)option->target = value;
    return 0;
}

static int parse_value(const struct option *option, const char *text, struct error *err)
{
    switch (option->type) {
    case OPTION_TEXT:
        *(const char **)option->target = text;
        return *text ? 0 : fail(err, -EINVAL, "the value is empty");
    case OPTION_CHOICE:
        return parse_choice(option, text, err);
    case OPTION_CUSTOM:
        return option->parse(text, option->target, err);
    default:
        return parse_number(option, text, err);
    }
}

/* Sets `*value` to what is joined to the option, as in --port=80 or -p80, or to NULL. */
static const struct option *find_option(const char *word, const struct option *options,
                                        size_t count, const char **value)
{
    bool is_long = word[1] == '-';
    size_t length = is_long ? strcspn(word, "=") : 2;
    *value = word[length] ? word + length + (word[length] == '=') : NULL;
    for (const struct option *option = options; option < options + count; option++)
        if (is_long ? edit_distance(word + 2, length - 2, option->name) == 0
                    : option->letter == word[1])
            return option;
    return NULL;
}

static int unknown_option(const struct arguments *arguments, const char *word,
                          const struct option *options, size_t count)
{
    const char *name = word + strspn(word, "-"), *nearest = NULL;
    size_t length = strcspn(name, "="), best = length > 3 ? 3 : 1;
    for (size_t i = 0; i < count; i++) {
        size_t distance = edit_distance(name, length, options[i].name);
        if (distance < best) {
            best = distance;
            nearest = options[i].name;
        }
    }
    return nearest
               ? usage_error(arguments, "unknown option '%s'; did you mean --%s?", word, nearest)
               : usage_error(arguments, "unknown option '%s'", word);
}

static int parse_option(struct arguments *arguments, int *at, const struct option *options,
                        size_t count)
{
    const char *word = arguments->words[*at], *value;
    const struct option *option = find_option(word, options, count, &value);
    if (!option || (option->type == OPTION_FLAG && value && word[1] != '-'))
        return unknown_option(arguments, word, options, count);
    if (option->type == OPTION_FLAG) {
        *(bool *)option->target = true;
        return value ? usage_error(arguments, "--%s takes no value", option->name) : KEEP_GOING;
    }
    if (!value && *at + 1 == arguments->count)
        return usage_error(arguments, "%s needs a value: %s", word, option->value_name);
    struct error err;
    if (parse_value(option, value ? value : arguments->words[++*at], &err) == 0)
        return KEEP_GOING;
    return word[1] == '-' ? usage_error(arguments, "--%s: %s", option->name, err.text)
                          : usage_error(arguments, "-%c: %s", option->letter, err.text);
}

int options_parse(struct arguments *arguments, const struct option *options, size_t option_count)
{
    for (int at = 0; at < arguments->count; at++) {
        const char *word = arguments->words[at];
        int result = KEEP_GOING;
        if (arguments->trailing || word[0] != '-' || word[1] == '\0') {
            if (arguments->operand_count == OPERANDS_MAX)
                return usage_error(arguments, "give at most %d arguments", OPERANDS_MAX);
            arguments->operands[arguments->operand_count++] = word;
        } else if (strcmp(word, "--") == 0) {
            arguments->trailing = &arguments->words[at + 1];
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            return print_help(arguments->command, options, option_count);
        } else {
            result = parse_option(arguments, &at, options, option_count);
        }
        if (result != KEEP_GOING)
            return result;
    }
    return KEEP_GOING;
}

int option_cpu_list(const char *text, void *list, struct error *err)
{
    return cpu_list_parse(text, list, err);
}
