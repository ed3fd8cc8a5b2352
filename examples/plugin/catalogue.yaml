# Uses both types of the example plugin. It needs a SQLite file with a table books (title, summary).
id: catalogue

tools:
  find_book:
    type: sqlite_query
    description: Look a book up by its title.
    database: ${CATALOGUE:-books.db}
    query: SELECT summary FROM books WHERE title = :title
    input_schema: { title: string }
    output_schema: [{ summary: string }]
    success: output | length > 0

nodes:
  - { id: find, type: tool, tool: find_book }
  - { id: shorten, type: excerpt, text: "{{ value[0].summary }}", words: 4 }

edges:
  - { from: find, to: shorten }
