package route

import (
	"encoding"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
)

// A Param is a field of a request that travels in the URL.
type Param struct {
	Name   string
	InPath bool
	Field  reflect.StructField
}

// Params lists what the route's URL carries.
func (i *Info) Params() []Param {
	var params []Param
	for _, field := range reflect.VisibleFields(i.Request) {
		if field.Anonymous || field.Tag.Get("json") == "-" {
			continue
		}
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		inPath := strings.Contains(i.Path, "{"+name+"}") || strings.Contains(i.Path, "{"+name+"...}")
		if inPath || !i.HasJSONBody() {
			params = append(params, Param{Name: name, InPath: inPath, Field: field})
		}
	}
	return params
}

// Target returns the path and the query of a call with req, which is of the route's request type.
func (i *Info) Target(req any) (string, error) {
	if i.HasJSONBody() && !strings.Contains(i.Path, "{") {
		return Prefix + i.Path, nil
	}
	path, query := Prefix+i.Path, url.Values{}
	for _, p := range i.Params() {
		value := reflect.ValueOf(req).FieldByIndex(p.Field.Index)
		if !p.InPath {
			if !value.IsZero() {
				query.Set(p.Name, fmt.Sprint(reflect.Indirect(value)))
			}
			continue
		}
		text := fmt.Sprint(value)
		// Any of these would turn the path into that of another route.
		if text == "" || text == "." || text == ".." {
			return "", api.Errorf(api.CodeUsage, "%s: %q is not a valid %s", i.Name, text, p.Name)
		}
		path = strings.Replace(path, "{"+p.Name+"...}", text, 1)
		path = strings.Replace(path, "{"+p.Name+"}", url.PathEscape(text), 1)
	}
	if len(query) > 0 {
		path += "?" + query.Encode()
	}
	return path, nil
}

// Bind is the reverse of Target: it sets fields of *req from the URL of r.
func (i *Info) Bind(r *http.Request, req any) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return api.Errorf(api.CodeUsage, "malformed query: %v; percent-encode its values", err)
	}
	var known []string
	for _, p := range i.Params() {
		text := r.PathValue(p.Name)
		if !p.InPath {
			known = append(known, p.Name)
			text = query.Get(p.Name)
		}
		if text == "" {
			continue
		}
		if err := parse(text, reflect.ValueOf(req).Elem().FieldByIndex(p.Field.Index)); err != nil {
			return api.Errorf(api.CodeUsage, "parameter %s: %v", p.Name, err)
		}
	}
	for name := range query {
		switch {
		case slices.Contains(known, name):
		case len(known) == 0:
			return api.Errorf(api.CodeUsage, "unknown query parameter %.80q; %s takes none", name, i.Name)
		default:
			return api.Errorf(api.CodeUsage, "unknown query parameter %.80q; use one of: %s", name, strings.Join(known, ", "))
		}
	}
	return nil
}

func parse(text string, into reflect.Value) error {
	if custom, ok := into.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return custom.UnmarshalText([]byte(text))
	}
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return parse(text, into.Elem())
	case reflect.Bool:
		b, err := strconv.ParseBool(text)
		if err != nil {
			return fmt.Errorf("got %.80q, want true or false", text)
		}
		into.SetBool(b)
	case reflect.Int, reflect.Int64:
		n, err := strconv.ParseInt(text, 10, into.Type().Bits())
		if err != nil {
			return fmt.Errorf("got %.80q, want a whole number", text)
		}
		into.SetInt(n)
	case reflect.String:
		into.SetString(text)
	default:
		return fmt.Errorf("a %s cannot travel in a URL", into.Type())
	}
	return nil
}
