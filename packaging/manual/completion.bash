# shellcheck shell=bash
# Completion for whylate. '_whylate_look_up COMMAND:KEY', made from its --help, sets `kind`.

_whylate_candidates() {
    case $kind in
    choice*) compgen -W "${kind#choice}" -- "$1" ;;
    file) compgen -f -- "$1" ;;
    directory) compgen -d -- "$1" ;;
    host) compgen -A hostname -- "$1" ;;
    program) compgen -c -- "$1" ;;
    pid) cd /proc && compgen -G "${1:-[0-9]}*" ;;
    interface) cd /sys/class/net && compgen -G "$1*" ;;
    esac
}

_whylate() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    local command='' kind at trailing=0
    for ((at = 1; at < COMP_CWORD && !trailing; at++)); do
        if [[ ${COMP_WORDS[at]} == -- ]]; then
            trailing=$((at + 1))
        elif _whylate_look_up "${command:+$command }${COMP_WORDS[at]}:options"; then
            command+=${command:+ }${COMP_WORDS[at]}
        fi
    done
    # Bash splits --wait=spin into three words.
    if [[ $current == = ]]; then
        current=
    elif [[ $previous == = ]]; then
        previous=${COMP_WORDS[COMP_CWORD - 2]}
    fi

    if ((trailing)); then
        _whylate_look_up "$command:operands"
        [[ $kind == command ]] && ((trailing == COMP_CWORD)) && kind=program || kind='file'
    elif [[ $previous == -* ]] && _whylate_look_up "$command:$previous"; then
        :
    elif [[ $current == -* ]]; then
        _whylate_look_up "$command:options"
    else
        _whylate_look_up "$command:operands"
    fi
    [[ $kind != file && $kind != directory ]] || compopt -o filenames 2>/dev/null
    mapfile -t COMPREPLY < <(_whylate_candidates "$current")
}

complete -F _whylate whylate
