package report

import "strings"

// startupFailure reads the errors that stop a runner before it has any test to
// blame: an exception that ends Node, and a conftest.py that pytest cannot load.
type startupFailure struct {
	// thrownAt is the place that Node prints above the source and the error.
	thrownAt   reference
	linesSince int

	inConftest bool
	output     block
}

// nodeErrorWithin is how many lines after the place Node names the error.
const nodeErrorWithin = 5

func (f *startupFailure) read(s *stream, line string) bool {
	if f.inConftest {
		head := f.output.head
		if len(head) == 0 || strings.HasPrefix(line, "E") || !strings.HasPrefix(head[len(head)-1], "E  ") && len(head) < blockEndLines {
			f.output.add(line)
			return true
		}
		f.finish(s)
	}
	if strings.HasPrefix(line, "ImportError while loading conftest ") {
		f.inConftest = true
		return true
	}
	if f.thrownAt.line > 0 {
		name, _, _ := strings.Cut(line, ": ")
		if name, _, _ = strings.Cut(name, " ["); strings.HasSuffix(name, "Error") && !strings.Contains(name, " ") {
			if at, ok := s.place.locate(f.thrownAt); ok {
				s.addError("node", finding{at, []string{line}})
			}
		} else if f.linesSince++; f.linesSince < nodeErrorWithin {
			return true
		}
		f.finish(s)
	}
	line = strings.TrimPrefix(line, " Exception during run: ")
	if !strings.HasPrefix(line, "/") && !strings.HasPrefix(line, "file:///") {
		return false
	}
	ref, rest, ok := cutReference(line)
	if ok = ok && rest == "" && ref.column == 0 && (strings.HasSuffix(ref.path, "js") || strings.HasSuffix(ref.path, "ts")); ok {
		f.thrownAt = ref
	}
	return ok
}

func (f *startupFailure) finish(s *stream) {
	if f.inConftest {
		s.addError("pytest", explainPython(&s.place, f.output.take()))
	}
	*f = startupFailure{}
}
