//! Just enough of Python's pickle to find the tensors in a state dictionary.
//!
//! A pickle is a program for a stack machine, which may call any Python function. This machine calls
//! nothing: it recognises the one call that rebuilds a tensor, and takes any other to give an opaque value.

use std::collections::HashMap;
use std::rc::Rc;

/// The opcode that every pickle from protocol 2 on starts with.
pub const PROTO: u8 = 0x80;
const DAMAGED: &str = "is damaged";

/// A tensor, as a view of a storage. Offset and strides count elements.
#[derive(Clone)]
pub struct View<'a> {
    pub storage_type: &'a str,
    pub key: &'a str,
    pub offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

#[derive(Clone)]
enum Value<'a> {
    Count(usize),
    Text(&'a str),
    /// A class or a function, by its name within its module.
    Global(&'a str),
    /// A tuple of counts.
    Counts(Rc<[usize]>),
    /// Any other tuple. It holds none of its kind, so values never nest deeply.
    Tuple(Rc<[Value<'a>]>),
    Storage {
        storage_type: &'a str,
        key: &'a str,
    },
    Tensor(Rc<View<'a>>),
    Opaque,
}

#[derive(Default)]
struct Machine<'a> {
    program: &'a [u8],
    stack: Vec<Value<'a>>,
    marks: Vec<usize>,
    memo: HashMap<usize, Value<'a>>,
    tensors: Vec<(String, View<'a>)>,
}

/// Every tensor that the pickle stores in a dictionary, with its key.
pub fn tensors(program: &[u8]) -> Result<Vec<(String, View<'_>)>, String> {
    let mut machine = Machine { program, ..Machine::default() };
    loop {
        match machine.take(1).ok_or(DAMAGED)?[0] {
            b'.' => return Ok(machine.tensors), // STOP
            opcode => {
                machine.step(opcode).ok_or(format!("{DAMAGED} or unsupported at opcode {opcode:#04x}"))?
            }
        }
    }
}

impl<'a> Machine<'a> {
    fn step(&mut self, opcode: u8) -> Option<()> {
        match opcode {
            PROTO => drop(self.take(1)?),
            0x95 => drop(self.take(8)?),                            // FRAME
            b'(' => self.marks.push(self.stack.len()),              // MARK
            b'q' => self.remember(Some(1))?,                        // BINPUT
            b'r' => self.remember(Some(4))?,                        // LONG_BINPUT
            0x94 => self.remember(None)?,                           // MEMOIZE
            b'a' | b'b' => drop(self.stack.pop()?),                 // APPEND, BUILD
            b'e' => drop(self.pop_to_mark()?),                      // APPENDS
            b's' => self.pop(2).map(|pair| self.set_items(&pair))?, // SETITEM
            b'u' => self.pop_to_mark().map(|pairs| self.set_items(&pairs))?, // SETITEMS
            _ => {
                let value = self.value(opcode)?;
                self.stack.push(value);
            }
        }
        Some(())
    }

    /// The opcodes that push one value.
    fn value(&mut self, opcode: u8) -> Option<Value<'a>> {
        Some(match opcode {
            b'N' | b'}' | b']' | 0x88 | 0x89 => Value::Opaque, // NONE, EMPTY_DICT, EMPTY_LIST, NEWTRUE, NEWFALSE
            b'G' => self.take(8).map(|_| Value::Opaque)?,      // BINFLOAT
            b'K' => Value::Count(self.number(1)?),             // BININT1
            b'M' => Value::Count(self.number(2)?),             // BININT2
            b'J' => signed(self.take(4)?),                     // BININT
            0x8a => signed(self.counted(1)?),                  // LONG1
            0x8c => Value::Text(str::from_utf8(self.counted(1)?).ok()?), // SHORT_BINUNICODE
            b'X' => Value::Text(str::from_utf8(self.counted(4)?).ok()?), // BINUNICODE
            b'h' => self.recall(1)?,                           // BINGET
            b'j' => self.recall(4)?,                           // LONG_BINGET
            b')' => tuple(Vec::new()),                         // EMPTY_TUPLE
            0x85..=0x87 => tuple(self.pop(usize::from(opcode - 0x84))?), // TUPLE1 to TUPLE3
            b't' => tuple(self.pop_to_mark()?),                // TUPLE
            b'c' => Value::Global(self.line().and_then(|_module| self.line())?), // GLOBAL
            0x93 => match self.pop(2)?[..] {
                [_, Value::Text(name)] => Value::Global(name), // STACK_GLOBAL
                _ => return None,
            },
            b'Q' => storage(&self.stack.pop()?)?, // BINPERSID
            b'R' | 0x81 => call(&self.pop(2)?),   // REDUCE, NEWOBJ
            _ => return None,
        })
    }

    fn set_items(&mut self, pairs: &[Value<'a>]) {
        for pair in pairs.chunks(2) {
            if let [Value::Text(name), Value::Tensor(view)] = pair {
                self.tensors.push((name.to_string(), View::clone(view)));
            }
        }
    }

    /// Keeps the top value under an index of so many bytes, or else under the next free one.
    fn remember(&mut self, index_bytes: Option<usize>) -> Option<()> {
        let index = index_bytes.map_or(Some(self.memo.len()), |bytes| self.number(bytes))?;
        self.memo.insert(index, self.stack.last()?.clone());
        Some(())
    }

    fn recall(&mut self, index_bytes: usize) -> Option<Value<'a>> {
        let index = self.number(index_bytes)?;
        self.memo.get(&index).cloned()
    }

    fn pop(&mut self, count: usize) -> Option<Vec<Value<'a>>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_to_mark(&mut self) -> Option<Vec<Value<'a>>> {
        let mark = self.marks.pop()?;
        self.pop(self.stack.len().checked_sub(mark)?)
    }

    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.program.split_off(..count)
    }

    fn number(&mut self, bytes: usize) -> Option<usize> {
        self.take(bytes).map(little_endian)
    }

    /// Bytes that follow their own length.
    fn counted(&mut self, length_bytes: usize) -> Option<&'a [u8]> {
        let length = self.number(length_bytes)?;
        self.take(length)
    }

    fn line(&mut self) -> Option<&'a str> {
        let length = self.program.iter().position(|&byte| byte == b'\n')?;
        str::from_utf8(&self.take(length + 1)?[..length]).ok()
    }
}

fn little_endian(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

fn signed(bytes: &[u8]) -> Value<'_> {
    let is_count = bytes.len() <= size_of::<usize>() && bytes.last().is_none_or(|&top| top < 0x80);
    if is_count { Value::Count(little_endian(bytes)) } else { Value::Opaque }
}

fn tuple(items: Vec<Value<'_>>) -> Value<'_> {
    let counts = items.iter().map(|item| if let Value::Count(count) = item { Some(*count) } else { None });
    if let Some(counts) = counts.collect() {
        return Value::Counts(counts);
    }
    let flatten = |item| if let Value::Tuple(_) = item { Value::Opaque } else { item };
    Value::Tuple(items.into_iter().map(flatten).collect())
}

/// PyTorch refers to a storage as `("storage", type, key, device, length)`.
fn storage<'a>(id: &Value<'a>) -> Option<Value<'a>> {
    let Value::Tuple(id) = id else { return None };
    let [Value::Text("storage"), Value::Global(storage_type), Value::Text(key), ..] = id[..] else {
        return None;
    };
    Some(Value::Storage { storage_type, key })
}

fn call<'a>(function_and_arguments: &[Value<'a>]) -> Value<'a> {
    use Value::{Count, Counts, Global, Opaque, Storage, Tensor, Tuple};
    let [Global(function), Tuple(arguments)] = function_and_arguments else { return Opaque };
    match (*function, &arguments[..]) {
        (
            "_rebuild_tensor_v2",
            [Storage { storage_type, key }, Count(offset), Counts(shape), Counts(strides), ..],
        ) if shape.len() == strides.len() => {
            let (shape, strides) = (shape.to_vec(), strides.to_vec());
            Tensor(Rc::new(View { storage_type, key, offset: *offset, shape, strides }))
        }
        ("_rebuild_parameter", [tensor @ Tensor(_), ..]) => tensor.clone(),
        _ => Opaque,
    }
}
