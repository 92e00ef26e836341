package httpapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/route"
)

// OpenAPIPath needs no key: it says nothing about a particular cell.
const OpenAPIPath = route.Prefix + "openapi.json"

var openAPI = sync.OnceValues(OpenAPI)

func serveOpenAPI(x *exchange) error {
	data, err := openAPI()
	if err != nil {
		return err
	}
	x.w.Header().Set("Content-Type", route.TypeJSON)
	_, err = x.Write(data)
	return err
}

type schema = jsonschema.Schema

type document struct {
	OpenAPI string `json:"openapi"`
	Info    struct {
		Title   string `json:"title"`
		Version string `json:"version"`
	} `json:"info"`
	Paths      map[string]map[string]operation `json:"paths"`
	Components struct {
		Schemas         map[string]*schema `json:"schemas"`
		SecuritySchemes json.RawMessage    `json:"securitySchemes"`
	} `json:"components"`

	err error
}

type operation struct {
	ID         string                   `json:"operationId"`
	Summary    string                   `json:"summary"`
	Security   []map[string][]api.Scope `json:"security"`
	Parameters []parameter              `json:"parameters,omitempty"`
	Body       *body                    `json:"requestBody,omitempty"`
	Responses  map[string]body          `json:"responses"`
}

type parameter struct {
	Name     string  `json:"name"`
	In       string  `json:"in"`
	Required bool    `json:"required"`
	Schema   *schema `json:"schema"`
}

type body struct {
	Description string           `json:"description,omitempty"`
	Content     map[string]media `json:"content"`
}

type media struct {
	Schema *schema `json:"schema,omitempty"`
}

// OpenAPI describes every route, from the table and the Go types themselves.
func OpenAPI() ([]byte, error) {
	d := &document{OpenAPI: "3.1.0", Paths: map[string]map[string]operation{}}
	d.Info.Title, d.Info.Version = "Ciresk CI", strconv.Itoa(api.SchemaVersion)
	d.Components.Schemas = map[string]*schema{}
	d.Components.SecuritySchemes = json.RawMessage(`{"key": {"type": "http", "scheme": "bearer"}}`)
	for _, r := range route.All() {
		// OpenAPI has no parameter with a slash in it.
		path := route.Prefix + strings.Replace(r.Path, "{digest...}", "{hash}/{size}", 1)
		if d.Paths[path] == nil {
			d.Paths[path] = map[string]operation{}
		}
		d.Paths[path][strings.ToLower(r.Method)] = d.operation(r)
	}
	if d.err != nil {
		return nil, fmt.Errorf("describe the API: %w", d.err)
	}
	return json.MarshalIndent(d, "", " ")
}

func (d *document) operation(r *route.Info) operation {
	op := operation{ID: r.Name, Summary: r.Doc, Security: []map[string][]api.Scope{}, Responses: map[string]body{
		"default": {"An error", map[string]media{route.TypeJSON: {d.envelope(&schema{Type: "null"})}}},
	}}
	if !r.Public {
		op.Security = append(op.Security, map[string][]api.Scope{"key": slices.DeleteFunc([]api.Scope{r.Scope}, func(s api.Scope) bool { return s == "" })})
	}
	request := d.infer(r.Request)
	for _, p := range r.Params() {
		switch {
		case !p.InPath:
			op.Parameters = append(op.Parameters, parameter{p.Name, "query", false, request.Properties[p.Name]})
		case p.Field.Type == reflect.TypeFor[cas.Digest]():
			op.Parameters = append(op.Parameters, parameter{"hash", "path", true, &schema{Type: "string"}}, parameter{"size", "path", true, &schema{Type: "integer"}})
		default:
			op.Parameters = append(op.Parameters, parameter{p.Name, "path", true, request.Properties[p.Name]})
		}
		delete(request.Properties, p.Name)
		request.Required = slices.DeleteFunc(request.Required, func(name string) bool { return name == p.Name })
	}
	if r.Upload != "" {
		op.Body = &body{Content: map[string]media{r.Upload: {}}}
	} else if r.HasJSONBody() {
		// A nested object's fields are required in answers, but a request may leave them out.
		for _, property := range request.Properties {
			property.Required = nil
		}
		op.Body = &body{Content: map[string]media{route.TypeJSON: {request}}}
	}

	answer := body{"Success", map[string]media{r.Download: {}}}
	if r.Download == "" {
		answer.Content = map[string]media{route.TypeJSON: {d.envelope(d.named(r.Answer))}}
	}
	if r.Event != nil {
		answer.Description = "Success. With Accept: " + route.TypeStream + ", a line for each event comes before the line with the envelope."
		answer.Content[route.TypeStream] = media{&schema{AnyOf: []*schema{
			{Type: "object", Required: []string{"event"}, Properties: map[string]*schema{"event": d.named(r.Event)}},
			d.envelope(&schema{AnyOf: []*schema{d.named(r.Answer), {Type: "null"}}}),
		}}}
	}
	op.Responses[strconv.Itoa(http.StatusOK)] = answer
	return op
}

func (d *document) envelope(data *schema) *schema {
	const name = "Envelope"
	if d.Components.Schemas[name] == nil {
		common := allowNewFields(d.infer(reflect.TypeFor[api.Envelope[api.None]]()))
		common.Properties["data"] = &schema{}
		d.Components.Schemas[name] = common
	}
	return &schema{AllOf: []*schema{reference(name), {Type: "object", Properties: map[string]*schema{"data": data}}}}
}

func reference(name string) *schema { return &schema{Ref: "#/components/schemas/" + name} }

func (d *document) named(t reflect.Type) *schema {
	if d.Components.Schemas[t.Name()] == nil {
		d.Components.Schemas[t.Name()] = allowNewFields(d.infer(t))
	}
	return reference(t.Name())
}

func (d *document) infer(t reflect.Type) *schema {
	s, err := jsonschema.ForType(t, &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*schema{
		reflect.TypeFor[cas.Digest](): {Type: "string", Pattern: "^[0-9a-f]{64}/[0-9]+$"},
		reflect.TypeFor[time.Time]():  {Type: "string", Format: "date-time"},
	}})
	if err != nil {
		d.err = err
		return &schema{Properties: map[string]*schema{}}
	}
	return s
}

// allowNewFields keeps a client that was generated today working with a later cell.
func allowNewFields(s *schema) *schema {
	if s == nil {
		return nil
	}
	if extra := s.AdditionalProperties; extra != nil && extra.Not != nil {
		s.AdditionalProperties = nil
	}
	allowNewFields(s.Items)
	for _, property := range s.Properties {
		allowNewFields(property)
	}
	return s
}
