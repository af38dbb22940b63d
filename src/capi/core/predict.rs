//! Running a saved model.

use std::ffi::CString;
use std::sync::Mutex;

use mxide_runtime::Predictor;
use mxide_runtime::params_file::{self, Semantics};
use mxide_tensor::fallible;
use mxide_tensor::{Shape, lock};

use crate::boundary::prelude::*;

/// What every way of making a predictor takes.
pub struct Model<'a> {
    pub json: &'a str,
    pub params: &'a [u8],
    pub device: Device,
    pub shapes: Named<'a, Shape>,
}

impl Model<'_> {
    /// `outputs` names inner layers to give instead of the model's own outputs, unless it is empty.
    pub fn load(self, outputs: &[&str], dtypes: Named<DType>) -> Result<Served> {
        crate::symbols::ensure_room_to_parse(self.json.as_bytes())?;
        Predictor::load(self.json.as_bytes(), self.params, self.device, outputs, self.shapes, dtypes).map(Served::new)
    }

    /// Predictors that share their parameters.
    pub fn load_several(self, count: usize) -> Result<Vec<Served>> {
        let shapes = self.shapes.clone();
        let first = self.load(&[], Named::default())?;
        (0..count).map(|_| first.with_shapes(shapes.clone())).collect()
    }
}

/// A predictor, and the output shapes that it has handed out, which last as long as it does.
pub struct Served {
    pub predictor: Predictor,
    shapes: Mutex<Vec<Vec<u32>>>,
}

impl Handle for Served {
    const KIND: &str = "Predictor";
}

impl Served {
    fn new(predictor: Predictor) -> Self {
        Self { predictor, shapes: Mutex::default() }
    }

    pub fn with_shapes(&self, shapes: Named<Shape>) -> Result<Self> {
        self.predictor.with_shapes(shapes).map(Self::new)
    }

    pub fn hand_out_shape(&self, output: usize, out: ListOut<u32, u32>) -> Result<()> {
        let (_, dims) = dims_of::<u32, u32>(Some(self.predictor.output(output)?.shape()))?;
        let mut shapes = lock(&self.shapes);
        let place = shapes.iter().position(|shape| *shape == dims).unwrap_or(shapes.len());
        if place == shapes.len() {
            shapes.push(dims);
        }
        out.set_address(shapes[place].as_ptr(), shapes[place].len())
    }
}

pub struct Entry {
    pub name: CString,
    pub elements: Vec<f32>,
    pub dims: Vec<u32>,
}

/// The arrays of a `.params` file, as float32.
pub struct NDList(pub Vec<Entry>);

impl Handle for NDList {
    const KIND: &str = "NDList";
}

impl NDList {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (arrays, names) = params_file::from_bytes(bytes, Semantics::Either)?;
        let entry = |(index, array): (usize, &Option<Array>)| {
            let name = c_string(names.get(index).map_or("", |name| name));
            let elements = array.as_ref().map(|array| array.read(|tensor| fallible::owned(tensor.cast()?)));
            let (_, dims) = dims_of::<i32, _>(array.as_ref().map(Array::shape))?;
            Ok(Entry { name, elements: elements.transpose()?.unwrap_or_default(), dims })
        };
        arrays.iter().enumerate().map(entry).collect::<Result<_>>().map(Self)
    }

    pub fn get(&self, index: usize) -> Result<&Entry> {
        self.0.get(index).ok_or_else(|| error!("array {index} is out of range: the list has {}", self.0.len()))
    }
}
