# Doxygen's input filter. The header and the manual are written to be read as they are; this adds
# the markup that Doxygen needs.

FILENAME ~ /\.h$/ { $0 = link_constants(tabulate(summarise($0))) }
FILENAME ~ /\.md$/ && /^ *```/ { is_code = !is_code }
FILENAME ~ /\.md$/ && !is_code { $0 = relink(label(unwrap($0))) }
{ print }

# A comment's summary is its first paragraph. A first sentence would often be just "Optional."
function summarise(line) {
  if (line ~ /\/\*\*$/) {
    is_opening = 1
  } else if (is_opening && line !~ /^ \* @/) {
    sub(/\* /, "&@brief ", line)
    is_opening = 0
  } else if (line !~ /\/\*\* @/) {
    sub(/\/\*\*<? /, "&@brief ", line)
  }
  return line
}

# A function's four statements become a table.
function tabulate(line,    name, rest) {
  if (match(line, /^ \* - (Ownership|Threads|Blocks|Errors): +/)) {
    name = substr(line, 6, index(line, ":") - 6)
    rest = substr(line, RLENGTH + 1)
    line = " * " (is_table ? "" : "<table class=\"params\">") "<tr><td class=\"paramname\">" name \
           "<td> " toupper(substr(rest, 1, 1)) substr(rest, 2)
    is_table = 1
  } else if (is_table && line == " */") {
    line = " * </table> */"
    is_table = 0
  }
  if (is_table) {
    sub(/common ones/, "[&](@ref rules)", line)
    sub(/stream's errors/, "[&](@ref pins)", line)
  }
  return line
}

# A constant in a comment becomes a link, and so a warning if there is no such constant.
function link_constants(line,    done, name) {
  if (line ~ /@def/ || !match(line, /^ +\* |\/\*\*/)) return line
  done = substr(line, 1, RSTART)
  line = substr(line, RSTART + 1)
  while (match(line, /KVSAFE_[A-Z0-9_]+/)) {
    name = substr(line, RSTART, RLENGTH)
    done = done substr(line, 1, RSTART - 1) (name ~ /_$/ ? "" : "#") name
    line = substr(line, RSTART + RLENGTH)
  }
  return done line
}

function page_of(path) {
  sub(/.*\//, "", path)
  sub(/\.md$/, "", path)
  return path == "README" ? "index" : path ~ /^[A-Z]/ ? tolower(path) "-policy" : path
}

# Doxygen's labels are global, so a heading's is its page's name and its usual Markdown anchor.
function label(line,    anchor) {
  if (line !~ /^#+ /) return line
  if (line ~ /^# /) return FILENAME ~ /README/ ? line : line " {#" page_of(FILENAME) "}"
  anchor = tolower(substr(line, index(line, " ") + 1))
  gsub(/[^a-z0-9_ -]/, "", anchor)
  gsub(/ /, "-", anchor)
  if (seen[anchor]++) anchor = anchor "-" (seen[anchor] - 1)
  gsub(/`/, "", line)
  return line " {#" page_of(FILENAME) "-" anchor "}"
}

# Doxygen garbles the rest of a page, with no warning, after a link whose text has a line break.
function unwrap(line,    rest) {
  while (line ~ /\[[^]]*$/ && (getline rest) > 0) line = line " " rest
  return line
}

function relink(line,    done, link, text, target) {
  while (match(line, /\[[^][]*\]\([^() ]+\)/)) {
    done = done substr(line, 1, RSTART - 1)
    link = substr(line, RSTART, RLENGTH)
    line = substr(line, RSTART + RLENGTH)
    text = substr(link, 2, index(link, "](") - 2)
    target = substr(link, length(text) + 4, length(link) - length(text) - 4)
    done = done (target ~ /:|\.svg$/ ? link : reference(text, target))
  }
  return done line
}

# A link to a file that is not among these pages keeps only its text.
function reference(text, target,    parts) {
  if (target ~ /(^|\/)(examples\/[a-z_]+\.c|include\/kvsafe\.h)$/) {
    sub(/.*\//, "", target)
  } else if (target ~ /^(docs\/|\.\.\/)?([A-Za-z-]+\.md)?(#.*)?$/) {
    split(target, parts, "#")
    target = page_of(parts[1] == "" ? FILENAME : parts[1]) (parts[2] == "" ? "" : "-" parts[2])
  } else {
    return text
  }
  gsub(/`/, "", text)
  return "[" text "](@ref " target ")"
}
