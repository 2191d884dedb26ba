#include "analysis/rule.h"

#include <stdio.h>
#include <string.h>

#include "base/units.h"

static bool parse_any_form(const char *text, struct rule *rule, struct error *err)
{
    if (strcmp(text, "auto") == 0)
        return true;
    rule->kind = RULE_TIMES;
    if (parse_decimal(text, "x", &rule->number, err) == 0)
        return rule->number >= 1 && rule->number <= 1e6;
    rule->kind = RULE_PERCENTILE;
    if (parse_percentile(text, &rule->number, err) == 0)
        return rule->number < 100;
    rule->kind = text[0] == '+' ? RULE_ABOVE : RULE_ABSOLUTE;
    return parse_duration(text + (text[0] == '+'), 0, &rule->ns, err) == 0 && rule->ns > 0;
}

int rule_parse(const char *text, struct rule *rule, struct error *err)
{
    struct rule parsed = RULE_DEFAULT;
    if (strlen(text) >= sizeof(parsed.text) || !parse_any_form(text, &parsed, err))
        return fail(err, -EINVAL,
                    "'%s' is not a spike rule; use auto, 2x (times the median), +15us (above the "
                    "median), 200us or p99.9",
                    text);
    snprintf(parsed.text, sizeof(parsed.text), "%s", text);
    *rule = parsed;
    return 0;
}
