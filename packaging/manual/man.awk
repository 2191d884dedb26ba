# Writes a man page for each page that help.awk read, into `directory`.

function roff(text) {
    text = replace(replace(text, "\\", "\\e"), "-", "\\-")
    return "\\&" replace(replace(text, "'", "\\(aq"), "µ", "\\(mc")
}

function title(page) {
    return page == 1 ? "whylate" : "whylate-" replace(path[page], " ", "-")
}

function put(text) {
    print text > file
}

function put_commands(page,    child) {
    put(".SH COMMANDS")
    for (child = 2; child <= pages; child++)
        if (parent[child] == page)
            put(".TP\n.BR " roff(title(child)) " (1)\n" roff(summary[child]) ".")
}

function put_options(page,    i) {
    put(".SH OPTIONS")
    for (i = 1; i <= options[page]; i++) {
        put(".TP\n" (letter[page, i] == "" ? "" : "\\fB" roff(letter[page, i]) "\\fR, ") \
            "\\fB" roff(name[page, i]) "\\fR" \
            (value[page, i] == "" ? "" : " \\fI" roff(value[page, i]) "\\fR"))
        put(roff(help[page, i]))
    }
    if (page == 1)
        put(".TP\n\\fB\\-V\\fR, \\fB\\-\\-version\\fR\nprint the version")
    put(".TP\n\\fB\\-h\\fR, \\fB\\-\\-help\\fR\nprint the help")
}

function put_examples(page,    lines, count, i) {
    put(".SH EXAMPLES\n.nf")
    count = split(examples[page], lines, "\n")
    for (i = 1; i < count; i++)
        put(roff(lines[i]))
    put(".fi")
}

END {
    sub(/^whylate /, "", summary[1])
    for (p = 1; p <= pages; p++) {
        file = directory "/" title(p) ".1"
        put(".TH " toupper(title(p)) " 1 \"\" \"" version "\" \"whylate manual\"")
        put(".SH NAME\n" replace(title(p), "-", "\\-") " \\- " roff(summary[p]))
        put(".SH SYNOPSIS\n" roff(synopsis[p]))
        if (children[p])
            put_commands(p)
        put_options(p)
        if (examples[p] != "")
            put_examples(p)
        put(".SH EXIT STATUS\n" roff(exit_codes))
        put(".SH SEE ALSO" (p == 1 ? "" : "\n.BR " roff(title(parent[p])) " (1),"))
        put((p == 1 ? "The" : "and the") " guides in \\fIshare/doc/whylate/docs\\fR, under the" \
            " installation's prefix.")
        close(file)
    }
}
