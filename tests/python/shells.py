"""What each shell offers when Tab is pressed, given the completion files under a share folder."""

import os
import subprocess

from support import PATIENCE_S

BASH = r"""
source /usr/share/bash-completion/bash_completion
__load_completion kvsafe
COMP_LINE=$LINE COMP_POINT=${#LINE}
read -ra COMP_WORDS <<<"$LINE"
[[ $LINE != *' ' ]] || COMP_WORDS+=('')
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
_kvsafe
printf '%s\n' "${COMPREPLY[@]}"
"""

FISH = r"""
set fish_complete_path $XDG_DATA_DIRS/fish/vendor_completions.d
function kvsafe; end
complete --do-complete $LINE | string split --fields 1 \t
"""

# It completes only on a terminal, so a second zsh runs on one, and reports each match.
ZSH = r"""
export SETUP='
  fpath=($XDG_DATA_DIRS/zsh/site-functions $fpath)
  autoload compinit && compinit -uD
  compadd() {
    local -a found
    ((${@[(I)-[ADO]]})) || builtin compadd -O found "$@"
    print -l "" ${found/#/match:}
    builtin compadd "$@"
  }
  report() { _main_complete; print "\nfinished" }
  zle -C report complete-word report
  bindkey "^I" report'
zmodload zsh/zpty
zpty shell zsh -fi
zpty -wn shell 'eval $SETUP'$'\n'$LINE$'\t'
zpty -r shell output '*finished*'
print -l -- ${${(M)${(f)${output//$'\r'}}:#match:*}#match:}
"""

SCRIPTS = {"bash": BASH, "fish": FISH, "zsh": ZSH}


def completions(shell, line, share, folder):
    environment = {
        "HOME": str(share.parent / "home"),
        "LINE": line,
        "PATH": os.defpath,
        "TERM": "xterm",
        "XDG_DATA_DIRS": str(share),
    }
    command = [shell, "-c", SCRIPTS[shell]]
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=PATIENCE_S
    )
    return {word.rstrip("/") for word in done.stdout.split()}
