package kvsafe_test

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"sort"
	"strings"
	"testing"
)

// cgo takes every signature, value and layout from the header, so those cannot drift. What can is
// the set of names: "kvsafe_version", "KVSAFE_OK", "kvsafe_plane.base".
type names map[string]bool

// What the binding has no use for, and why.
var unused = map[string]string{
	"KVSAFE_API":                         "it marks declarations",
	"KVSAFE_VERSION_MAJOR":               "bridge.h checks the version",
	"KVSAFE_VERSION_MINOR":               "bridge.h checks the version",
	"KVSAFE_VERSION_PATCH":               "bridge.h checks the version",
	"KVSAFE_VERSION_NUMBER":              "bridge.h checks the version",
	"KVSAFE_STATE_PENDING":               "only ends are reported as states",
	"KVSAFE_STATE_ACCEPTED":              "only ends are reported as states",
	"kvsafe_node_config.event_user_data": "each node has its own queue",
}

var (
	comment    = regexp.MustCompile(`(?s)/\*.*?\*/`)
	function   = regexp.MustCompile(`\b(kvsafe_\w+)\(`)
	constant   = regexp.MustCompile(`\b(KVSAFE_\w+) =|#define (KVSAFE_\w+) `)
	structure  = regexp.MustCompile(`(?s)struct (kvsafe_\w+) \{\s*size_t struct_size;(.*?)\}`)
	field      = regexp.MustCompile(`\(\*(\w+)\)\([^;]*;|(\w+)(?:\[\w+\])?;`)
	assignment = regexp.MustCompile(`(\w+)->(\w+) =`)
)

// declaredIn leaves out each struct_size, which one generic function sets.
func declaredIn(header string) names {
	found := names{}
	header = comment.ReplaceAllString(header, "")
	for _, match := range function.FindAllStringSubmatch(header, -1) {
		found[match[1]] = true
	}
	for _, match := range constant.FindAllStringSubmatch(header, -1) {
		found[match[1]+match[2]] = true
	}
	for _, body := range structure.FindAllStringSubmatch(header, -1) {
		for _, match := range field.FindAllStringSubmatch(body[2], -1) {
			found[body[1]+"."+match[1]+match[2]] = true
		}
	}
	return found
}

// Other imports are not needed to tell which of C's structs a field belongs to.
type onlyUnsafe struct{}

func (onlyUnsafe) Import(path string) (*types.Package, error) {
	if path == "unsafe" {
		return types.Unsafe, nil
	}
	return nil, errors.New("left out")
}

// usedByBinding type-checks what cgo makes of the package, and follows its calls into the bridge.
func usedByBinding(t *testing.T) names {
	listing := stdoutOf(t, "go", "list", "-compiled", "-f", `{{join .CompiledGoFiles "\n"}}`)
	positions := token.NewFileSet()
	var files []*ast.File
	for _, path := range strings.Split(listing, "\n") {
		files = append(files, must(parser.ParseFile(positions, path, nil, 0)))
	}
	info := types.Info{Uses: map[*ast.Ident]types.Object{}}
	config := types.Config{Importer: onlyUnsafe{}, Error: func(error) {}}
	checked, _ := config.Check("kvsafe", positions, files, &info)

	nameOf := map[types.Object]string{}
	generated := regexp.MustCompile(`^_C(func|iconst|type_struct)_((?i:kvsafe)_\w+)$`)
	for _, name := range checked.Scope().Names() {
		object, match := checked.Scope().Lookup(name), generated.FindStringSubmatch(name)
		if match == nil {
			continue
		}
		fields, isStruct := object.Type().Underlying().(*types.Struct)
		if !isStruct {
			nameOf[object] = match[2]
			continue
		}
		for i := 1; i < fields.NumFields(); i++ { // The first is struct_size, or a handle's id.
			nameOf[fields.Field(i)] = match[2] + "." + fields.Field(i).Name()
		}
	}
	used := names{}
	for _, object := range info.Uses {
		if name, ok := nameOf[object]; ok {
			used[name] = true
		}
	}
	followBridge(used)
	return used
}

// followBridge replaces each function of the bridge with what it uses. A struct that one fills is
// a parameter, named as its type is.
func followBridge(used names) {
	bridge := string(must(os.ReadFile("bridge.h"))) + string(must(os.ReadFile("bridge.c")))
	definition := regexp.MustCompile(`(kvsafe_go_\w+)\([^)]*\) \{([^}]*)\}`)
	for _, body := range definition.FindAllStringSubmatch(bridge, -1) {
		if !used[body[1]] {
			continue
		}
		for _, match := range function.FindAllStringSubmatch(body[2], -1) {
			used[match[1]] = true
		}
		for _, match := range assignment.FindAllStringSubmatch(body[2], -1) {
			used["kvsafe_"+match[1]+"."+match[2]] = true
		}
	}
	for name := range used {
		if strings.HasPrefix(strings.ToLower(name), "kvsafe_go_") {
			delete(used, name)
		}
	}
}

func drift(header string, used names) (faults []string) {
	declared := declaredIn(header)
	for name := range declared {
		if used[name] == (unused[name] != "") {
			faults = append(faults, "the binding lacks "+name+", or it is wrongly listed as unused")
		}
	}
	for name := range used {
		if !declared[name] {
			faults = append(faults, "the header lacks "+name)
		}
	}
	for name := range unused {
		if !declared[name] {
			faults = append(faults, "the header lacks "+name)
		}
	}
	sort.Strings(faults)
	return faults
}

func stdoutOf(t *testing.T, name string, arguments ...string) string {
	t.Helper()
	command := exec.Command(name, arguments...)
	command.Stderr = os.Stderr
	text, err := command.Output()
	if err != nil {
		t.Fatalf("%v: %v", command, err)
	}
	return strings.TrimSpace(string(text))
}

func TestBindingAndHeaderHaveTheSameNames(t *testing.T) {
	folder := stdoutOf(t, "pkg-config", "--variable=includedir", "kvsafe")
	header, used := string(must(os.ReadFile(filepath.Join(folder, "kvsafe.h")))), usedByBinding(t)
	if faults := drift(header, used); faults != nil {
		t.Fatal(strings.Join(faults, "\n"))
	}

	// A renaming is both kinds of drift. Other structs have a field of the same name.
	for _, change := range []struct{ from, to, gone, added string }{
		{" kvsafe_lease_grow(", " kvsafe_lease_extend(", "kvsafe_lease_grow",
			"kvsafe_lease_extend"},
		{" kvsafe_pin_read(k", " kvsafe_pin_look(k", "kvsafe_pin_read", "kvsafe_pin_look"},
		{"KVSAFE_E_TICKET =", "KVSAFE_E_PASS =", "KVSAFE_E_TICKET", "KVSAFE_E_PASS"},
		{"#define KVSAFE_NO_PAGE ", "#define KVSAFE_GAP ", "KVSAFE_NO_PAGE", "KVSAFE_GAP"},
		{"uint64_t age_ms;", "uint64_t pool_tokens;", "kvsafe_load.age_ms",
			"kvsafe_load.pool_tokens"},
		{"(*attach)", "(*begin)", "kvsafe_runner.attach", "kvsafe_runner.begin"},
	} {
		want := []string{
			"the binding lacks " + change.added + ", or it is wrongly listed as unused",
			"the header lacks " + change.gone,
		}
		got := drift(strings.Replace(header, change.from, change.to, 1), used)
		if !reflect.DeepEqual(got, want) {
			t.Errorf("renaming %s gave %q", change.gone, got)
		}
	}
}
