# Prints a zsh completion for the pages that help.awk read.

function quoted(text) {
    return "'" replace(text, "'", "'\\''") "'"
}

function escaped(text) {
    return replace(replace(replace(text, "[", "\\["), "]", "\\]"), ":", "\\:")
}

function action(kind) {
    return kind ~ /^choice/ ? "(" substr(kind, 8) ")" : kind == "file" ? "_files" : \
           kind == "directory" ? "_files -/" : kind == "pid" ? "_pids" : \
           kind == "interface" ? "_net_interfaces" : kind == "host" ? "_hosts" : " "
}

function function_name(page) {
    return page == 1 ? "_whylate_command" : "_whylate_command_" replace(path[page], " ", "_")
}

function put_option(flag, joiner, page, i) {
    print "    " quoted((help[page, i] ~ /may be repeated/ ? "*" : "") flag \
        (value[page, i] == "" ? "" : joiner) "[" escaped(help[page, i]) "]" \
        (value[page, i] == "" ? "" : ":" escaped(value[page, i]) ":" \
         action(kind_of(value[page, i])))) " \\"
}

function put_options(page,    i, kind) {
    kind = operand_kind(page)
    if (kind == "command")
        print "  _whylate_trailing && return"
    print "  _arguments -S \\"
    for (i = 1; i <= options[page]; i++) {
        put_option(name[page, i], "=", page, i)
        if (letter[page, i] != "")
            put_option(letter[page, i], "+", page, i)
    }
    print "    '(- *)--help[print the help]'" \
        (kind == "" || kind == "command" ? "" : " '*:" kind ":" action(kind) "'")
}

function put_commands(page,    child) {
    print "  _whylate_choose " function_name(page) " \\"
    for (child = 2; child <= pages; child++)
        if (parent[child] == page)
            print "    " quoted(word[child] ":" summary[child]) " \\"
    print "    '--help:print the help'" (page == 1 ? " '--version:print the version'" : "")
}

END {
    print "#compdef whylate\n"
    print "_whylate_choose() {"
    print "  local inner=$1_$words[2]"
    print "  local -a names=(\"${@[2,-1]}\")"
    print "  (( CURRENT > 2 )) || { _describe command names; return }"
    print "  shift words && (( CURRENT-- ))"
    print "  (( $+functions[$inner] )) && $inner\n}\n"
    print "_whylate_trailing() {"
    print "  local -i at=$words[(i)--]"
    print "  (( at < CURRENT )) || return 1"
    print "  shift $at words && (( CURRENT -= at ))"
    print "  _normal\n  return 0\n}\n"
    for (p = 1; p <= pages; p++) {
        print function_name(p) "() {"
        if (children[p])
            put_commands(p)
        else
            put_options(p)
        print "}\n"
    }
    print function_name(1)
}
