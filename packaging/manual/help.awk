# Reads help texts, each after a line "@ COMMAND", into tables for the scripts that follow it.
# Page 1 is the program's own. Of page p and its option o, they hold:
#   path[p] parent[p] synopsis[p] summary[p] examples[p] options[p]
#   letter[p, o] name[p, o] value[p, o] help[p, o]

/^@/ {
    p = ++pages
    path[p] = substr($0, 3)
    word[p] = $NF
    page_of[path[p]] = p
    parent[p] = NF == 1 ? 0 : NF == 2 ? 1 : page_of[$2]
    children[parent[p]]++
    in_examples = 0
    next
}
/^$/ { next }
/^Usage: / { synopsis[p] = substr($0, 8); next }
/^Examples:/ { in_examples = 1; next }
in_examples { examples[p] = examples[p] substr($0, 3) "\n"; next }
/^Exit codes: / { exit_codes = substr($0, 13); next }
/^  (-., |    )--/ {
    o = ++options[p]
    letter[p, o] = $1 ~ /^-.,$/ ? substr($1, 1, 2) : ""
    # The help starts in column 31, or on the next line if the option reaches that far.
    fits = substr($0, 30, 1) == " " && $0 !~ / $/ && length($0) > 30
    split(fits ? substr($0, 7, 24) : substr($0, 7), words, " ")
    name[p, o] = words[1]
    value[p, o] = words[2]
    help[p, o] = fits ? substr($0, 31) : ""
    next
}
/^ / && options[p] {
    sub(/^ +/, "")
    help[p, o] = help[p, o] (help[p, o] == "" ? "" : " ") $0
    next
}
/^[^ ]/ && summary[p] == "" { summary[p] = $0; sub(/\.$/, "", summary[p]) }

# What completes a value: file, directory, pid, interface, host, "choice WORD...", or nothing.
function kind_of(value_name) {
    if (value_name ~ /^[a-z]+(\|[a-z]+)+$/) {
        gsub(/\|/, " ", value_name)
        return "choice " value_name
    }
    return value_name == "FILE" ? "file" : value_name == "PATH" ? "directory" : \
           value_name == "PID" ? "pid" : value_name == "IF" ? "interface" : \
           value_name == "HOST" ? "host" : ""
}

function operand_kind(page,    parts) {
    split(synopsis[page], parts, " ")
    return synopsis[page] ~ /\[-- COMMAND/ ? "command" : parts[3] == "[HOST]" ? "host" : \
           parts[3] ~ /^(FILE|A$)/ ? "file" : ""
}

# Unlike gsub, this gives no character a meaning, so every awk agrees on backslashes.
function replace(text, old, new,    at, result) {
    while ((at = index(text, old)) > 0) {
        result = result substr(text, 1, at - 1) new
        text = substr(text, at + length(old))
    }
    return result text
}
