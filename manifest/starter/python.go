package starter

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/pelletier/go-toml/v2"
)

type pyproject struct {
	Project *struct {
		Name                  string
		Dependencies, Dynamic []string
		Extras                map[string][]string `toml:"optional-dependencies"`
		Scripts               map[string]string
		EntryPoints           map[string]map[string]string `toml:"entry-points"`
	}
	// Groups hold requirements, and tables that include other groups.
	Groups      map[string][]any `toml:"dependency-groups"`
	BuildSystem *struct {
		Requires []string
	} `toml:"build-system"`
	Tool struct {
		Poetry struct {
			Dependencies    map[string]any
			DevDependencies map[string]any `toml:"dev-dependencies"`
			Group           map[string]struct{ Dependencies map[string]any }
		}
	}
}

// pythonNeeds is what must be installed before a project's tests can run.
type pythonNeeds struct {
	// required are the names of all packages asked for.
	required []string
	// files list requirements. extra and group are the project's own sets for testing.
	files, loose []string
	extra, group string
	// included are the files that files name. copied are the tree's folders that they install as copies.
	included, copied []string
	name             string
	// installable is set if the project is a package. generates is set if
	// installing it writes files into the tree, and versionFromGit if it reads tags.
	installable, generates, versionFromGit bool
	// mustInstall is set if the source alone is not enough, whatever is required.
	mustInstall bool
}

func requirementName(requirement string) string {
	requirement = strings.ToLower(strings.TrimSpace(requirement))
	if end := strings.IndexFunc(requirement, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("<>=!~;[(@#", r) }); end >= 0 {
		return requirement[:end]
	}
	return requirement
}

// isToolOnly names the packages that tests do not import, apart from pytest itself.
func isToolOnly(name string) bool {
	return name == "" || strings.HasPrefix(name, "sphinx") || strings.HasPrefix(name, "flake8") || strings.HasPrefix(name, "types-") ||
		slices.Contains(strings.Fields("python pytest coverage ruff mypy black isort pylint tox nox pre-commit twine build flit wheel pip furo"), name)
}

func firstForTesting[V any](sets map[string]V) string {
	for _, name := range []string{"test", "tests", "testing", "dev"} {
		if _, ok := sets[name]; ok {
			return name
		}
	}
	return ""
}

func findPythonNeeds(f folder) (*pythonNeeds, error) {
	var file pyproject
	if err := toml.Unmarshal([]byte(f.text("pyproject.toml")), &file); err != nil {
		return nil, fmt.Errorf("parse pyproject.toml: %w", err)
	}
	n := &pythonNeeds{installable: file.BuildSystem != nil || f.has("setup.py")}
	var requirements []string
	if p := file.Project; p != nil {
		n.name, n.extra = p.Name, firstForTesting(p.Extras)
		requirements = slices.Concat(p.Dependencies, p.Extras[n.extra])
		n.mustInstall = len(p.Scripts)+len(p.EntryPoints) > 0 || slices.Contains(p.Dynamic, "dependencies")
		if !n.installable {
			n.loose = slices.Clone(requirements)
		}
	}
	n.group = firstForTesting(file.Groups)
	for _, item := range file.Groups[n.group] {
		requirement, plain := item.(string)
		requirements, n.mustInstall = append(requirements, requirement), n.mustInstall || !plain
	}
	poetry := file.Tool.Poetry
	forTests := slices.Concat(slices.Sorted(maps.Keys(poetry.DevDependencies)), slices.Sorted(maps.Keys(poetry.Group[firstForTesting(poetry.Group)].Dependencies)))
	n.loose = append(n.loose, slices.DeleteFunc(forTests, isToolOnly)...)
	requirements = slices.Concat(requirements, n.loose, slices.Collect(maps.Keys(poetry.Dependencies)))

	n.files = f.existing("requirements.txt")
	for _, set := range []string{"test", "tests", "testing", "dev"} {
		if found := f.existing("requirements-"+set+".txt", "requirements_"+set+".txt", set+"-requirements.txt", "requirements/"+set+".txt", set+"/requirements.txt"); len(found) > 0 {
			n.files = append(n.files, found[0])
			break
		}
	}
	for _, name := range n.files {
		requirements = slices.AppendSeq(requirements, strings.Lines(f.text(name)))
		n.follow(f, name)
	}
	for _, requirement := range requirements {
		n.required = append(n.required, requirementName(requirement))
	}

	// setup.py is a program, so only its words can be judged.
	setup := strings.NewReplacer(" ", "", "install_requires=[]", "").Replace(f.text("setup.py") + f.text("setup.cfg"))
	if file.BuildSystem != nil {
		setup += strings.ToLower(strings.Join(file.BuildSystem.Requires, " "))
	}
	mentions := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(setup, word) })
	}
	if n.extra == "" && mentions("extras_require") {
		for _, name := range []string{"dev", "testing", "tests", "test"} {
			if mentions(`"`+name+`":`, `'`+name+`':`, "\n"+name+"=") {
				n.extra = name
			}
		}
	}
	n.versionFromGit = mentions("setuptools_scm", "setuptools-scm", "hatch-vcs")
	n.generates = n.versionFromGit || mentions("ext_modules", "cython", "maturin", "scikit-build", "meson")
	n.mustInstall = n.mustInstall || n.generates || mentions("install_requires", "entry_points") || n.extra != "" && file.Project == nil
	for _, name := range f.files(func(base string) bool { return base == "__init__.py" }) {
		n.mustInstall = n.mustInstall || strings.Count(name, "/") <= 2 && strings.Contains(f.text(name), "importlib.metadata")
	}
	return n, nil
}

// follow finds what else decides the outcome of installing from a requirements file.
func (n *pythonNeeds) follow(f folder, name string) {
	for line := range strings.Lines(f.text(name)) {
		words := strings.Fields(strings.Replace(line, "=", " ", 1))
		switch {
		case len(words) > 1 && slices.Contains([]string{"-r", "-c", "--requirement", "--constraint"}, words[0]):
			if other := path.Join(path.Dir(name), words[1]); f.has(other) && !slices.Contains(n.included, other) {
				n.included = append(n.included, other)
				n.follow(f, other)
			}
		case len(words) > 0 && strings.HasPrefix(words[0], "."):
			n.copied = append(n.copied, words[0])
		}
	}
}

func pythonProject(f folder) (*project, error) {
	hasTests := func() bool {
		return len(f.files(func(base string) bool {
			return strings.HasSuffix(base, "_test.py") || strings.HasPrefix(base, "test") && path.Ext(base) == ".py"
		})) > 0
	}
	declared := len(f.existing("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "pytest.ini", "tox.ini", "conftest.py")) > 0
	bare := len(f.existing("go.mod", "Cargo.toml", "package.json", "Makefile", "CMakeLists.txt")) == 0 && hasPythonAtTop(f)
	if !declared && !bare || !hasTests() {
		return nil, nil
	}
	n, err := findPythonNeeds(f)
	if err != nil {
		return nil, err
	}
	// pytest runs unittest's tests too, and unlike it fails when it finds none.
	pytest := "pytest"
	if lone := f.existing("tests.py", "test.py"); len(lone) > 0 || f.has("manage.py") {
		pytest += ` -o 'python_files=test*.py *_test.py'`
	}
	t := task{role: "test", inCheck: true}
	if n.versionFromGit {
		t.run = append(t.run, "export SETUPTOOLS_SCM_PRETEND_VERSION=0.0.0  # a task sees no git history")
	}
	switch {
	case f.has("uv.lock"):
		t.comment = "uv copies a dependency that is a folder of the tree, and would not notice an edit there."
		t.run, t.keep = append(t.run, uvCopied, n.uvRun()+" "+pytest), []string{".venv"}
	case n.mustInstall || slices.ContainsFunc(n.required, func(name string) bool { return !isToolOnly(name) }):
		t.comment = "Installs dependencies, unless the files that list them are unchanged."
		t.run = append(t.run, n.pipInstall(f)...)
		if f.has("manage.py") && !slices.Contains(n.required, "pytest-django") {
			t.run = append(t.run, "python manage.py test")
		} else {
			t.run = append(t.run, "python -m "+pytest)
		}
	default:
		source := `"$PWD"`
		if f.has("src") {
			source = `"$PWD/src:$PWD"`
		}
		t.comment = "The project declares no dependencies, so only pytest may need installing."
		t.run = append(t.run, `export PATH="$HOME/venv/bin:$PATH" PYTHONPATH=`+source,
			`if ! command -v pytest >/dev/null; then`, `  python3 -m venv "$HOME/venv"`, `  "$HOME/venv/bin/pip" install --quiet pytest`, `fi`, pytest)
	}
	return &project{kind: "python", tasks: []task{t}}, nil
}

func hasPythonAtTop(f folder) bool {
	return slices.ContainsFunc(f.files(func(base string) bool { return path.Ext(base) == ".py" }), func(name string) bool {
		return !strings.Contains(name, "/") || strings.HasPrefix(name, "tests/") || strings.HasPrefix(name, "test/")
	})
}

const uvCopied = `copied=$(sed -n '/^name = /h; /^source = { directory/{g; s/.*"\(.*\)".*/--reinstall-package \1/p;}' uv.lock)`

// uvRun leaves it to uv to skip an install that has nothing to do.
func (n *pythonNeeds) uvRun() string {
	// Without --exact, a dependency that was removed stays importable.
	args := []string{"uv", "run", "--frozen", "--exact"}
	if n.generates && n.name != "" {
		args = append(args, "--reinstall-package", n.name)
	}
	if n.extra != "" {
		args = append(args, "--extra", n.extra)
	}
	if n.group != "" && n.group != "dev" {
		args = append(args, "--group", n.group)
	}
	if !slices.Contains(n.required, "pytest") {
		args = append(args, "--with", "pytest")
	}
	return shellWords(args) + " $copied python -m"
}

func (n *pythonNeeds) pipInstall(f folder) []string {
	install := []string{`python3 -m venv --clear "$HOME/venv"`}
	const pip = `"$HOME/venv/bin/python" -m pip install --quiet `
	args := append([]string{"pytest"}, n.loose...)
	for _, name := range n.files {
		args = append(args, "-r", name)
	}
	if n.group != "" {
		install = append(install, pip+"'pip>=25.1'")
		args = append(args, "--group", n.group)
	}
	if n.installable && n.extra != "" {
		args = append(args, "-e", ".["+n.extra+"]")
	} else if n.installable {
		args = append(args, "-e", ".")
	}
	sources := shellWords(slices.Concat(f.existing("pyproject.toml", "setup.py", "setup.cfg"), n.files, n.included))
	if f.has("requirements") {
		sources += " requirements/*.txt"
	}
	lines := []string{
		whenChanged("python3 -V; cat "+sources, `"$HOME/installed"`, append(install, pip+shellWords(args))...),
		`export PATH="$HOME/venv/bin:$PATH"`,
	}
	if len(n.copied) > 0 {
		lines = append(lines, "pip install --quiet --force-reinstall --no-deps "+shellWords(n.copied)+"  # copies the tree's own packages again")
	}
	if n.generates {
		lines = append(lines, "pip install --quiet --no-deps -e .  # writes the generated files again")
	}
	return lines
}
