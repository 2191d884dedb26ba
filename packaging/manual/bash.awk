# Prints the table that completion.bash reads, from the pages that help.awk read.

function entry(key, kind) {
    printf "    '%s') kind='%s' ;;\n", key, kind
}

END {
    print "\n_whylate_look_up() {\n    case $1 in"
    for (p = 1; p <= pages; p++) {
        names = p == 1 ? "--help --version" : "--help"
        for (o = 1; o <= options[p]; o++) {
            names = names " " name[p, o]
            if (value[p, o] == "")
                continue
            kind = kind_of(value[p, o])
            entry(path[p] ":" name[p, o], kind == "" ? "text" : kind)
            if (letter[p, o] != "")
                entry(path[p] ":" letter[p, o], kind == "" ? "text" : kind)
        }
        entry(path[p] ":options", "choice " names)
        kind = children[p] ? "choice" : operand_kind(p)
        for (child = 2; child <= pages; child++)
            if (parent[child] == p)
                kind = kind " " word[child]
        entry(path[p] ":operands", kind)
    }
    print "    *) kind= && return 1 ;;\n    esac\n}"
}
